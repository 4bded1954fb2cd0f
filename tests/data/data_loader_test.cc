// The order of samples, against the documents joined by hand.
#include <algorithm>

#include "tests/data/corpus.h"
#include "tests/data/gzip.h"
#include "torchtitan_cpp/data/sample_stream.h"

namespace titan::testing {
namespace {

constexpr int64_t kSampleTokens = 10;

void append(Ids& to, std::span<const int32_t> more) { to.insert(to.end(), more.begin(), more.end()); }

Ids take(DataLoader& loader, int64_t steps) {
  Ids tokens;
  for (int64_t step = 0; step < steps; ++step) append(tokens, loader.next_step());
  return tokens;
}

std::vector<Ids> sorted_samples(const Ids& tokens) {
  std::vector<Ids> samples;
  for (auto at = tokens.begin(); at != tokens.end(); at += kSampleTokens)
    samples.emplace_back(at, at + kSampleTokens);
  std::ranges::sort(samples);
  return samples;
}

// Three files, one of each kind.
class Loader : public ::testing::Test {
 protected:
  Loader() {
    write_file(folder, "a.jsonl", json_lines(20));
    write_file(folder, "b.txt", document(150));
    write_file(folder, "c.json.gz", gzip(json_lines(20)));
    config.training.seq_len = kSampleTokens - 1;
  }

  std::string document(size_t length) {
    std::string text = random_text(random, {"a", "b", "c", "d", "é", " "}, length);
    append(epoch, framed(*bytes, text));
    return text;
  }

  std::string json_lines(int count, size_t longest = 30) {
    std::string lines;
    for (int i = 0; i < count; ++i) lines += R"({"text": ")" + document(random() % longest) + "\"}\n";
    return lines;
  }

  Ids stream(int64_t first, int64_t count) const {
    Ids tokens;
    for (int64_t i = first; i < first + count; ++i) tokens.push_back(epoch[i % epoch.size()]);
    return tokens;
  }

  // All ranks' samples, step by step.
  Ids gathered(int64_t dp_size, int64_t global_batch, int64_t steps) const {
    std::vector<std::unique_ptr<DataLoader>> ranks;
    for (int64_t rank = 0; rank < dp_size; ++rank) {
      ranks.push_back(std::make_unique<DataLoader>(config, *bytes, Sharding{rank, dp_size, global_batch}));
    }
    Ids tokens;
    for (int64_t step = 0; step < steps; ++step) {
      for (const auto& rank : ranks) append(tokens, rank->next_step());
    }
    return tokens;
  }

  TemporaryFolder folder;
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
  std::mt19937 random{1};
  JobConfig config = config_for(folder.path());
  Ids epoch;
};

TEST_F(Loader, AnyLayoutGivesTheJoinedDocumentsAndWrapsAround) {
  ASSERT_GT(30 * 12 * kSampleTokens, 3 * std::ssize(epoch));
  for (const int64_t dp_size : {1, 2, 3, 12}) {
    EXPECT_EQ(gathered(dp_size, 12, 30), stream(0, 30 * 12 * kSampleTokens)) << dp_size;
  }
}

TEST_F(Loader, TheLogSaysWhenTheDataStartsAgain) {
  DataLoader loader(config, *bytes, {});
  ::testing::internal::CaptureStderr();
  take(loader, std::ssize(epoch) / kSampleTokens);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  ::testing::internal::CaptureStderr();
  loader.next_step();
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("pass 2"));
}

TEST_F(Loader, DataShorterThanASampleRepeats) {
  config.training.dataset_path = write_file(folder, "tiny.txt", "a");
  EXPECT_THAT(gathered(1, 1, 1), ::testing::ElementsAre(256, 'a', 257, 256, 'a', 257, 256, 'a', 257, 256));
}

TEST_F(Loader, ShufflingDependsOnTheSeedAndNotOnTheLayout) {
  config.training.shuffle = true;
  const Ids shuffled = gathered(1, 12, 30);
  EXPECT_NE(shuffled, stream(0, std::ssize(shuffled)));
  EXPECT_EQ(gathered(3, 12, 30), shuffled);
  EXPECT_EQ(gathered(2, 4, 90), shuffled);
  config.debug.seed = 1;
  EXPECT_NE(gathered(1, 12, 30), shuffled);
}

TEST_F(Loader, EachShuffledEpochHasEverySampleOnceInANewOrder) {
  const std::string text = random_text(random, {"a", "b", "c"}, 100 * kSampleTokens - 2);
  const Dataset dataset{"", {{write_file(folder, "even.txt", text), TextFormat::kPlainText}}};
  for (const int64_t window : {7 * kSampleTokens, 1000 * kSampleTokens}) {
    SampleStream samples(dataset, *bytes, {kSampleTokens, 5, window}, 1, {});
    std::vector<Ids> epochs(2);
    for (Ids& tokens : epochs) {
      for (int i = 0; i < 100; ++i) append(tokens, samples.next());
      EXPECT_EQ(sorted_samples(tokens), sorted_samples(framed(*bytes, text)));
    }
    EXPECT_NE(epochs[0], epochs[1]);
  }
}

TEST_F(Loader, EachShuffledEpochHasEveryFileOnceInANewOrder) {
  const std::string letters = "abcdefghijkl";
  for (const char letter : letters)
    write_file(folder, fmt::format("many/{}.txt", letter), std::string(1, letter));
  PieceStream pieces(find_dataset({.dataset_path = folder / "many"}), *bytes, 0, 1, {});
  std::vector<std::string> orders(2);
  for (std::string& order : orders) {
    while (const auto piece = pieces.next()) order += static_cast<char>(piece->ids[1]);
    EXPECT_TRUE(std::ranges::is_permutation(order, letters)) << order;
  }
  EXPECT_NE(orders[0], orders[1]);
}

TEST_F(Loader, ResumingAtEveryStepNeitherSkipsNorRepeats) {
  for (const bool shuffle : {false, true}) {
    config.training.shuffle = shuffle;
    Ids by_position;
    Ids by_count;
    DataPosition position;
    for (int64_t step = 0; step < 40; ++step) {
      const Sharding sharding{0, 1, 1 + step % 11};
      append(by_count, DataLoader(config, *bytes, sharding, position.samples_consumed).next_step());
      DataLoader loader(config, *bytes, sharding, position);
      append(by_position, loader.next_step());
      position = loader.position();
    }
    ASSERT_GT(position.window.text.epoch, 0);
    const Ids uninterrupted = gathered(1, 1, position.samples_consumed);
    EXPECT_EQ(by_position, uninterrupted);
    EXPECT_EQ(by_count, uninterrupted);
  }
}

TEST_F(Loader, ResumesInsideALongTextFile) {
  epoch.clear();
  const std::string text = document(2'600'000);
  config.training.seq_len = 99'999;
  for (const std::string& path :
       {write_file(folder, "long.txt", text), write_file(folder, "l.txt.gz", gzip(text))}) {
    config.training.dataset_path = path;
    DataLoader first(config, *bytes, {0, 1, 6});
    take(first, 2);
    EXPECT_GT(first.position().window.text.offset, 0);
    EXPECT_TRUE(DataLoader(config, *bytes, {0, 1, 20}, first.position()).next_step() ==
                stream(1'200'000, 2'000'000));
  }
}

TEST_F(Loader, APositionBeyondTheDataIsRefused) {
  const auto resume_at = [&](const TextPosition& text) {
    DataLoader(config, *bytes, {}, DataPosition{.window = {text}}).next_step();
  };
  expect_refusal([&] { resume_at({.file = 3}); }, {"has only 3"});
  expect_refusal([&] { resume_at({.file = 0, .offset = 1 << 20}); }, {"a.jsonl", "ends before"});
  expect_refusal([&] { resume_at({.file = 2, .offset = 1 << 20}); }, {"c.json.gz", "ends before"});
}

TEST_F(Loader, ThreadsChangeNeitherTheTokensNorWhereDamageIsMet) {
  epoch.clear();
  const Dataset dataset{
      "", {{write_file(folder, "big.jsonl", json_lines(500, 8000) + "oops"), TextFormat::kJsonLines}}};
  for (const int threads : {1, 3}) {
    PieceStream pieces(dataset, *bytes, std::nullopt, threads, {});
    Ids tokens;
    for (int i = 0; i < 500; ++i) append(tokens, pieces.next().value().ids);
    EXPECT_TRUE(tokens == epoch);
    expect_refusal([&] { pieces.next(); }, {"big.jsonl:501"});
  }
}

TEST_F(Loader, LateDamageIsThrownByTheStepThatNeedsIt) {
  const std::string line = R"({"text": ")" + std::string((1 << 20) - 2, 'a') + "\"}\n";
  std::string lines;
  for (int i = 0; i < 10; ++i) lines += line;
  config.training.dataset_path = write_file(folder, "late.jsonl", lines + "oops\n");
  config.training.seq_len = (1 << 20) - 1;
  DataLoader loader(config, *bytes, {});
  for (int step = 0; step < 10; ++step) EXPECT_EQ(loader.next_step().back(), bytes->eos());
  expect_refusal([&] { loader.next_step(); }, {"late.jsonl:11"});
}

}  // namespace
}  // namespace titan::testing
