// The order of samples, against the documents joined by hand.
#include <algorithm>
#include <map>
#include <numeric>

#include "tests/data/compress.h"
#include "tests/data/corpus.h"
#include "torchtitan_cpp/data/corpus_stream.h"
#include "torchtitan_cpp/data/data_changes.h"
#include "torchtitan_cpp/data/shuffle.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan::testing {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kSampleTokens = 10;

void append(Ids& to, std::span<const int32_t> more) { to.insert(to.end(), more.begin(), more.end()); }

Ids take(DataLoader& loader, int64_t steps) {
  Ids tokens;
  for (int64_t step = 0; step < steps; ++step) append(tokens, loader.next_step());
  return tokens;
}

std::vector<Ids> samples_of(const Ids& tokens) {
  std::vector<Ids> samples;
  for (auto at = tokens.begin(); at != tokens.end(); at += kSampleTokens)
    samples.emplace_back(at, at + kSampleTokens);
  return samples;
}

// Four files, one of them empty.
class Loader : public ::testing::Test {
 protected:
  Loader() {
    write_file(folder, "data/a.jsonl", json_lines(20));
    write_file(folder, "data/b.txt", document(150));
    write_file(folder, "data/c.jsonl", "");
    write_file(folder, "data/d.json.gz", gzip(json_lines(20)));
    read_from({"1:data"});
  }

  void read_from(std::vector<std::string> mixture) {
    for (std::string& entry : mixture) entry.insert(entry.find(':') + 1, folder / "");
    options.corpora = find_training_data({.training = {.dataset_mixture = mixture}});
  }

  std::string document(size_t length) {
    std::string text = random_text(random, {"a", "b", "c", "d", "é", " "}, length);
    append(epoch, framed(*bytes, text));
    return text;
  }

  std::string json_lines(int count) {
    std::string lines;
    for (int i = 0; i < count; ++i) lines += R"({"text": ")" + document(random() % 30) + "\"}\n";
    return lines;
  }

  Ids stream(int64_t first, int64_t count) const {
    Ids tokens;
    for (int64_t i = first; i < first + count; ++i) tokens.push_back(epoch[i % epoch.size()]);
    return tokens;
  }

  // All ranks' samples, step by step.
  Ids gathered(int64_t dp_size, int64_t global_batch, int64_t steps) {
    std::vector<std::unique_ptr<DataLoader>> ranks;
    for (int64_t rank = 0; rank < dp_size; ++rank) {
      options.sharding = {rank, dp_size, global_batch};
      ranks.push_back(std::make_unique<DataLoader>(options, *bytes));
    }
    Ids tokens;
    for (int64_t step = 0; step < steps; ++step) {
      for (const auto& rank : ranks) {
        append(tokens, rank->next_step());
        EXPECT_EQ(rank->position(), ranks.front()->position());
      }
    }
    return tokens;
  }

  // As a checkpoint would hold it.
  void save_after(int64_t samples) {
    options.sharding = {0, 1, samples};
    DataLoader loader(options, *bytes);
    loader.next_step();
    saved = loader.position();
  }

  Ids resumed(int64_t samples, bool may_guess = false) {
    options.sharding = {0, 1, samples};
    TokenSupply supply(options.tokens, *bytes, 1);
    const CarriedOver carried = carry_over(saved, options.corpora, options.seq_len + 1, may_guess, supply);
    changes = carried.changes.size();
    DataLoader loader(options, *bytes, carried.position);
    Ids tokens = loader.next_step();
    after = loader.position();
    return tokens;
  }

  TemporaryFolder folder;
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
  std::mt19937 random{1};
  LoaderOptions options{.tokens = {.cache_dir = folder / "cache"}, .seq_len = kSampleTokens - 1};
  Ids epoch;
  DataPosition saved;
  DataPosition after;
  size_t changes = 0;
};

TEST_F(Loader, AnyLayoutGivesTheJoinedDocumentsAndWrapsAround) {
  ASSERT_GT(30 * 12 * kSampleTokens, 3 * std::ssize(epoch));
  options.logs_new_passes = false;
  for (const int64_t dp_size : {1, 2, 3, 12}) {
    EXPECT_EQ(gathered(dp_size, 12, 30), stream(0, 30 * 12 * kSampleTokens)) << dp_size;
  }
}

TEST_F(Loader, SaysWhenThePassEndsAndCanStartAgain) {
  const int64_t samples = std::ssize(epoch) / kSampleTokens;
  options.sharding.global_batch = 7;
  DataLoader loader(options, *bytes);
  for (int pass = 0; pass < 2; ++pass) {
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(take(loader, samples / 7), stream(0, samples / 7 * 7 * kSampleTokens));
    EXPECT_EQ(loader.samples_in_first_pass(), 7);
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
    ::testing::internal::CaptureStderr();
    loader.next_step();
    EXPECT_EQ(loader.samples_in_first_pass(), samples % 7);
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("pass 2"));
    loader.restart();
  }
}

TEST_F(Loader, DataShorterThanASampleRepeats) {
  write_file(folder, "tiny.txt", "a");
  read_from({"1:tiny.txt"});
  for (const std::optional<int64_t> seed : {std::optional<int64_t>(), std::optional<int64_t>(1)}) {
    options.shuffle_seed = seed;
    EXPECT_EQ(gathered(1, 1, 1), (Ids{256, 'a', 257, 256, 'a', 257, 256, 'a', 257, 256}));
  }
}

TEST_F(Loader, ShufflingDependsOnTheSeedAndNotOnTheLayout) {
  options.logs_new_passes = false;
  options.shuffle_seed = 0;
  const Ids shuffled = gathered(1, 12, 30);
  EXPECT_NE(shuffled, stream(0, std::ssize(shuffled)));
  EXPECT_EQ(gathered(3, 12, 30), shuffled);
  EXPECT_EQ(gathered(2, 4, 90), shuffled);
  options.shuffle_seed = 1;
  EXPECT_NE(gathered(1, 12, 30), shuffled);
}

// Each stream lives for one sample, so every position is also resumed from.
TEST_F(Loader, ShuffledPassesHaveEverySampleOnceWhateverTheWindow) {
  const Dataset& dataset = options.corpora.front();
  TokenSupply supply(options.tokens, *bytes, 1);
  Ids joined;
  for (int64_t pass = 0; pass < 4; ++pass) {
    for (const int64_t number : file_order(dataset, 5, pass)) {
      const auto file = supply.open(dataset, dataset.files[number], {});
      joined.resize(joined.size() + file->size());
      file->read(0, std::span(joined).last(file->size()));
    }
  }
  joined.resize((3 * epoch.size() + kSampleTokens - 1) / kSampleTokens * kSampleTokens);
  for (const auto& [least, most] : {std::pair{1, 70}, {1, 5000}, {300, 5000}, {5000, 5000}}) {
    const SampleOrder order{kSampleTokens, 5, least, most};
    CorpusStream whole(dataset, order, {}, supply, {});
    Ids tokens;
    while (tokens.size() < joined.size()) {
      CorpusStream from_here(dataset, order, position_at(whole.mark(), dataset), supply, {});
      std::array<Ids, 2> sample = {Ids(kSampleTokens), Ids(kSampleTokens)};
      whole.next(sample[0]);
      from_here.next(sample[1]);
      ASSERT_EQ(sample[0], sample[1]);
      ASSERT_EQ(position_at(whole.mark(), dataset), position_at(from_here.mark(), dataset));
      append(tokens, sample[0]);
    }
    EXPECT_NE(tokens, joined);
    EXPECT_TRUE(std::ranges::is_permutation(samples_of(tokens), samples_of(joined))) << least << " " << most;
  }
}

std::vector<int64_t> order_of(int64_t size, std::initializer_list<int64_t> key) {
  const Permutation permutation(size, key);
  std::vector<int64_t> order(size);
  for (int64_t i = 0; i < size; ++i) order[i] = permutation[i];
  return order;
}

TEST(Shuffle, IsAPermutationThatNeverChanges) {
  for (const int64_t size : {1, 2, 63, 64, 65, 257, 5000}) {
    std::vector<int64_t> order = order_of(size, {size});
    std::ranges::sort(order);
    for (int64_t i = 0; i < size; ++i) ASSERT_EQ(order[i], i);
  }
  // Checkpoints of shuffled runs rely on these.
  EXPECT_EQ(order_of(8, {1, 2}), (std::vector<int64_t>{4, 5, 3, 6, 0, 1, 2, 7}));
  EXPECT_EQ(Permutation(1'000'000, {1, 2, 3, 4})[5], 147933);
}

TEST(Shuffle, FavoursNoOrder) {
  constexpr int kEach = 500;
  std::map<std::vector<int64_t>, double> counts;
  for (int64_t seed = 0; seed < int64_t{24} * kEach; ++seed) ++counts[order_of(4, {seed, 0})];
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += (count - kEach) * (count - kEach) / kEach;
  EXPECT_EQ(counts.size(), 24);
  EXPECT_LT(chi_squared, 49.7);  // exceeded once in a thousand, with 23 degrees of freedom
}

TEST_F(Loader, AMixtureKeepsItsSharesAtEverySampleAndEachCorpusItsOrder) {
  write_file(folder, "x.txt", std::string(998, 'x'));
  write_file(folder, "y.txt", std::string(98, 'y'));
  read_from({"0.5:data", "0.375:x.txt", "0.125:y.txt"});
  options.logs_new_passes = false;
  const Ids mixed = gathered(1, 12, 40);
  EXPECT_EQ(gathered(4, 24, 20), mixed);
  std::map<int32_t, double> counts;
  Ids rest;
  double total = 0;
  for (const Ids& sample : samples_of(mixed)) {
    ++total;
    if (sample[1] == 'x' || sample[1] == 'y') {
      ++counts[sample[1]];
    } else {
      append(rest, sample);
    }
    ASSERT_NEAR(counts['x'], 0.375 * total, 1);
    ASSERT_NEAR(counts['y'], 0.125 * total, 1);
  }
  EXPECT_EQ(rest, stream(0, 240 * kSampleTokens));
}

TEST_F(Loader, ABadMixtureIsRefused) {
  for (const char* entry : {"data", "0:data", "-1:data", "inf:data", "1;data", "1:"}) {
    expect_refusal([&] { find_training_data({.training = {.dataset_mixture = {entry}}}); },
                   {"training.dataset_mixture", entry});
  }
  expect_refusal([&] { read_from({"1:missing"}); }, {"training.dataset_mixture", "missing"});
  expect_refusal([&] { find_training_data({.training = {.dataset_path = "a", .dataset_mixture = {"1:b"}}}); },
                 {"both set"});
}

TEST_F(Loader, ResumingOrSkippingAtEveryStepNeitherLosesNorRepeats) {
  options.logs_new_passes = false;
  read_from({"2:data", "1:data/b.txt"});
  for (const std::optional<int64_t> seed : {std::optional<int64_t>(), std::optional<int64_t>(1)}) {
    options.shuffle_seed = seed;
    Ids by_position;
    Ids by_skipping;
    DataPosition position;
    for (int64_t step = 0; step < 40; ++step) {
      options.sharding = {0, 1, 1 + step % 11};
      append(by_skipping,
             DataLoader(options, *bytes, {.samples_to_skip = position.samples_consumed}).next_step());
      DataLoader loader(options, *bytes, position);
      append(by_position, loader.next_step());
      position = loader.position();
    }
    ASSERT_GT(position.corpora[0].epoch, 0);
    const Ids uninterrupted = gathered(1, 1, position.samples_consumed);
    EXPECT_EQ(by_position, uninterrupted);
    EXPECT_EQ(by_skipping, uninterrupted);
  }
}

TEST_F(Loader, ResumingTokenizesNoEarlierFile) {
  const int64_t samples = std::ssize(epoch) / kSampleTokens - 8;
  save_after(samples);
  const auto is_entry = [](const auto& file) { return file.path().extension() == ".tokens"; };
  std::filesystem::remove_all(folder / "cache");
  TokenSupply supply(options.tokens, *bytes, 1);
  carry_over(saved, options.corpora, kSampleTokens, false, supply);
  EXPECT_EQ(std::ranges::count_if(std::filesystem::directory_iterator(folder / "cache/v2"), is_entry), 1);
  EXPECT_EQ(resumed(2), stream(samples * kSampleTokens, 2 * kSampleTokens));
}

TEST_F(Loader, APositionFollowsItsFileThroughMovesAndConversions) {
  save_after(3);
  const Ids next = stream(3 * kSampleTokens, kSampleTokens);
  std::filesystem::rename(folder / "data", folder / "moved");
  read_from({"1:moved"});
  EXPECT_EQ(resumed(1), next);
  EXPECT_EQ(changes, 0);

  write_file(folder, "moved/a.jsonl.gz", gzip(read_file(folder / "moved/a.jsonl") + json_lines(2)));
  std::filesystem::remove(folder / "moved/a.jsonl");
  write_file(folder, "moved/b.txt", "mended");
  write_file(folder, "moved/0.txt", "added");
  read_from({"1:moved"});
  EXPECT_EQ(resumed(1), next);
  EXPECT_EQ(changes, 1);

  options.seq_len = 4;
  EXPECT_EQ(resumed(2), next);
}

TEST_F(Loader, WhatCannotBeKnownIsRefusedUnlessAllowed) {
  save_after(3);
  const std::string first = read_file(folder / "data/a.jsonl");
  write_file(folder, "data/a.jsonl", "{\"text\": \"inserted\"}\n" + first);
  read_from({"1:data"});
  expect_refusal([&] { resumed(1); }, {"a.jsonl", "edited", "checkpoint.allow_changes"});
  EXPECT_EQ(resumed(1, true), framed(*bytes, "inserted"));

  std::filesystem::rename(folder / "data/a.jsonl", folder / "data/merged.jsonl");
  read_from({"1:data"});
  expect_refusal([&] { resumed(1); }, {"a.jsonl", "merged.jsonl", "checkpoint.allow_changes"});

  options.shuffle_seed = 1;
  save_after(3);
  options.seq_len = 4;
  expect_refusal([&] { resumed(1); }, {"training.seq_len", "checkpoint.allow_changes"});
  resumed(1, true);
  EXPECT_EQ(after.corpora[0].epoch, 1);
}

TEST_F(Loader, AnotherTokenizingMayGoOnFromTheSameFractionOfTheFile) {
  write_file(folder, "two.jsonl",
             fmt::format(R"({{"text": "{:a<98}", "long": "{:b<99}{:c<99}"}})", "", "", ""));
  read_from({"1:two.jsonl"});
  save_after(5);
  options.tokens.text_field = "long";
  expect_refusal([&] { resumed(1); }, {"two.jsonl", "other tokens"});
  EXPECT_EQ(resumed(1, true).at(0), 'c');
}

TEST_F(Loader, ACorpusThatComesBackGoesOnWhereItWas) {
  write_file(folder, "x.txt", std::string(998, 'x'));
  save_after(3);
  read_from({"1:x.txt"});
  EXPECT_EQ(resumed(1).back(), 'x');
  saved = after;
  read_from({"1:data"});
  EXPECT_EQ(resumed(1), stream(3 * kSampleTokens, kSampleTokens));
}

TEST_F(Loader, NewWeightsHoldAtOnceAndEachCorpusKeepsItsPlace) {
  // Alike in all but their folders.
  write_file(folder, "p/train.txt", "p" + std::string(300, '0') + std::string(700, '1'));
  write_file(folder, "q/train.txt", "q" + std::string(300, '2') + std::string(700, '3'));
  read_from({"9:p", "1:q"});
  save_after(50);
  read_from({"1:q", "1:p", "1:data"});
  const std::vector<Ids> samples = samples_of(resumed(6));
  EXPECT_EQ(changes, 2);
  for (const int64_t turn : {0, 1}) {
    EXPECT_EQ(samples[3 * turn], Ids(kSampleTokens, '2'));
    EXPECT_EQ(samples[3 * turn + 1], Ids(kSampleTokens, '1'));
    EXPECT_EQ(samples[3 * turn + 2], stream(turn * kSampleTokens, kSampleTokens));
  }
}

TEST_F(Loader, LateDamageIsThrownByTheStepThatNeedsIt) {
  write_file(folder, "data/e.jsonl", "\noops\n");
  read_from({"1:data"});
  DataLoader loader(options, *bytes);
  take(loader, std::ssize(epoch) / kSampleTokens);
  EXPECT_EQ(loader.wait(60), DataLoader::State::kFailed);
  expect_refusal([&] { loader.next_step(); }, {"e.jsonl:2"});
}

}  // namespace
}  // namespace titan::testing
