// A run that starts on a large file before it is tokenized, against the documents joined by hand.
#include "tests/data/corpus.h"
#include "torchtitan_cpp/data/data_changes.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan::testing {
namespace {

constexpr int64_t kStepTokens = int64_t{1000} * 1001;

class EarlyStart : public ::testing::Test {
 protected:
  EarlyStart() {
    std::mt19937 random(1);
    const std::string text = random_text(random, {"a", "b", "c", " "}, 50'000);
    while (lines.size() < size_t{33} << 20) {
      const std::string document = text.substr(random() % 1000, 10'000);
      lines += R"({"text": ")" + document + "\"}\n";
      if (std::ssize(expected) > 10 * kStepTokens) continue;
      const Ids ids = framed(*bytes, document);
      expected.insert(expected.end(), ids.begin(), ids.end());
    }
    write("");
  }

  void write(const std::string& ending) {
    write_file(folder, "large.jsonl", lines + ending);
    options.corpora = find_training_data({.training = {.dataset_path = folder / "large.jsonl"}});
  }

  bool is_step(const Ids& tokens, int64_t step) const {
    return std::ranges::equal(tokens, std::span(expected).subspan(step * kStepTokens, kStepTokens));
  }

  TemporaryFolder folder;
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
  LoaderOptions options{.tokens = {.cache_dir = folder / "cache"},
                        .seq_len = 1000,
                        .sharding = {0, 1, 1000},
                        .starts_early = true};
  std::string lines;
  Ids expected;
};

TEST_F(EarlyStart, GivesTheSameSamplesPlacesAndResumption) {
  DataLoader early(options, *bytes);
  options.starts_early = false;
  DataLoader patient(options, *bytes);
  DataPosition saved;
  for (int64_t step = 0; step < 10; ++step) {
    EXPECT_TRUE(is_step(early.next_step(), step)) << step;
    patient.next_step();
    EXPECT_EQ(early.place(), patient.place());
    if (step == 1) saved = early.position();
  }
  EXPECT_EQ(early.position(), patient.position());
  EXPECT_EQ(saved.corpora[0].files[0].tokens, FileProgress::kUncounted);

  for (const char* appended : {"", "{\"text\": \"more\"}\n"}) {
    write(appended);
    TokenSupply supply(options.tokens, *bytes, 1);
    const CarriedOver carried = carry_over(saved, options.corpora, 1001, false, supply);
    options.starts_early = true;
    EXPECT_TRUE(is_step(DataLoader(options, *bytes, carried.position).next_step(), 2));
  }
}

// That a step comes at all shows that it did not wait for the whole file.
TEST_F(EarlyStart, MeetsDamageWhenTheHeadIsUsedUp) {
  write("{\"text\": broken\n");
  DataLoader loader(options, *bytes);
  for (int64_t step = 0; step < FileHead::kMostTokens / kStepTokens; ++step)
    EXPECT_TRUE(is_step(loader.next_step(), step));
  EXPECT_THROW(loader.next_step(), Refusal);
}

}  // namespace
}  // namespace titan::testing
