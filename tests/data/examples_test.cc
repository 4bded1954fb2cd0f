// Packing, and examples on their way through the loader. tests/e2e/test_examples.py has the formats and
// templates.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "tests/data/corpus.h"
#include "torchtitan_cpp/data/packing.h"
#include "torchtitan_cpp/data/survey.h"

namespace titan::testing {
namespace {

TEST(Packing, TakesEachExampleOnceAndFillsLongSequences) {
  std::mt19937 random(0);
  for (const int64_t capacity : {2049, 4097, 8193}) {
    for (const double median : {40.0, 200.0, 600.0}) {
      std::lognormal_distribution<double> usual(std::log(median), 0.8);
      std::vector<int64_t> lengths(20'000);
      for (int64_t& length : lengths) length = std::clamp<int64_t>(std::llround(usual(random)), 2, capacity);
      const std::vector<std::vector<int64_t>> sequences = pack(lengths, capacity);
      std::vector<int> times(lengths.size());
      for (const std::vector<int64_t>& sequence : sequences) {
        int64_t filled = 0;
        for (const int64_t example : sequence) filled += lengths[example], ++times[example];
        ASSERT_LE(filled, capacity);
      }
      EXPECT_THAT(times, ::testing::Each(1));
      EXPECT_GT(std::reduce(lengths.begin(), lengths.end()), 0.98 * capacity * sequences.size())
          << capacity << ' ' << median;
    }
  }
}

TEST(Packing, KeepsTheOrderUntilTheNextDoesNotFit) {
  using Sequences = std::vector<std::vector<int64_t>>;
  const std::vector<int64_t> lengths = {3, 4, 9, 1, 3, 2};
  EXPECT_EQ(pack(lengths, 10), (Sequences{{0, 1, 4}, {2, 3}, {5}}));
  EXPECT_EQ(pack(lengths, 10, 1), (Sequences{{0}, {1}, {2}, {3}, {4}, {5}}));
}

class Examples : public ::testing::Test {
 protected:
  static constexpr int64_t kSeqLen = 24;

  // Two files of random examples. Returns what training should see of each: up to its last label that fits.
  std::multiset<Ids> write_examples(std::mt19937& random) {
    std::multiset<Ids> expected;
    for (const char* name : {"a.jsonl", "b.jsonl"}) {
      std::string lines;
      for (size_t count = 5 + random() % 40; count > 0; --count) {
        Ids ids(2 + random() % 28);
        Ids labels;
        Ids tokens;
        for (int32_t& id : ids) {
          id = static_cast<int32_t>(random() % 256);
          labels.push_back(random() % 2 == 0 ? id : -100);
          tokens.push_back(labels.back() < 0 ? id | kUncounted : id);
        }
        lines += fmt::format("{{\"input_ids\": {}, \"labels\": {}}}\n", ids, labels);
        tokens.front() |= kUncounted | kBeginsDocument;
        while (!tokens.empty() && (std::ssize(tokens) > kSeqLen + 1 || !is_counted(tokens.back())))
          tokens.pop_back();
        if (!tokens.empty()) expected.insert(tokens);
      }
      write_file(folder, name, lines);
    }
    return expected;
  }

  LoaderOptions options(bool packs, std::optional<int64_t> seed) const {
    return {.corpora = {dataset_in(folder.path())},
            .tokens = {.cache_dir = cache.path(), .layout = {kSeqLen + 1, packs, seed}},
            .seq_len = kSeqLen,
            .sharding = {0, 1, 6},
            .shuffle_seed = seed};
  }

  TemporaryFolder folder;
  TemporaryFolder cache;
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
};

TEST_F(Examples, AnEpochHasEachOnceOnAnyLayoutAndAcrossAResume) {
  std::mt19937 random(0);
  for (int draw = 0; draw < 24; ++draw) {
    const std::multiset<Ids> expected = write_examples(random);
    LoaderOptions one = options(draw % 3 > 0, draw % 2 == 0 ? std::optional<int64_t>(draw) : std::nullopt);
    one.last_sample = survey_corpus(one.corpora[0], one.tokens, *bytes, "") / (kSeqLen + 1);
    DataLoader loader(one, *bytes);
    std::multiset<Ids> seen;
    for (int64_t first = 0; first < one.last_sample; first += 6) {
      LoaderOptions second_rank = one;
      second_rank.sharding = {1, 2, 6};
      DataLoader resumed(second_rank, *bytes, loader.position());
      const Ids tokens = loader.next_step();
      EXPECT_EQ(resumed.next_step(), Ids(tokens.begin() + tokens.size() / 2, tokens.end()));
      EXPECT_EQ(resumed.content().total().labels, count_labels(tokens, kSeqLen));
      for (auto at = std::ranges::find_if(tokens, begins_document); at != tokens.end();) {
        const auto next = std::find_if(at + 1, tokens.end(), begins_document);
        seen.emplace(at, std::find(at, next, kPadding));
        at = next;
      }
    }
    EXPECT_EQ(seen, expected) << "draw " << draw;
  }
}

TEST_F(Examples, ALengthThatLosesMostLabelsIsRefusedWithOneThatFits) {
  write_file(folder, "a.jsonl", fmt::format(R"({{"input_ids": {}}})", Ids(60, 7)));
  const LoaderOptions one = options(true, {});
  expect_refusal([&] { survey_corpus(one.corpora[0], one.tokens, *bytes, "training.seq_len"); },
                 {"training.seq_len = 24", "1 of the 1 examples", "all fit in 59"});
}

}  // namespace
}  // namespace titan::testing
