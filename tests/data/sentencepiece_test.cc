// Apart from the other tokenizer tests, because Debian's SentencePiece header clashes with Abseil's.
#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include "tests/data/corpus.h"

namespace titan::testing {
namespace {

// A small model with Llama 2's settings.
std::string train_model(const TemporaryFolder& folder, const std::string& text, bool leading_space) {
  const std::string arguments = fmt::format(
      "--input={} --model_prefix={} --add_dummy_prefix={} --model_type=bpe --vocab_size=300 "
      "--byte_fallback=true "
      "--normalization_rule_name=identity --remove_extra_whitespaces=false "
      "--allow_whitespace_only_pieces=true "
      "--num_threads=1 --minloglevel=2",
      write_file(folder, "training", text), folder / "tokenizer", leading_space);
  check(sentencepiece::SentencePieceTrainer::Train(arguments).ok(), "cannot train a SentencePiece model");
  return folder / "tokenizer.model";
}

class SentencePiece : public ::testing::TestWithParam<bool> {};

TEST_P(SentencePiece, ACutTextGivesTheLibrarysIdsForTheWhole) {
  std::mt19937 random(1);
  const std::vector<std::string> alphabet = {"the", "cat", "é", "s", " ", " ", " ", "\n"};
  const TemporaryFolder folder;
  const std::string model = train_model(folder, random_text(random, alphabet, 5000), GetParam());
  sentencepiece::SentencePieceProcessor library;
  ASSERT_TRUE(library.Load(model).ok());
  const auto tokenizer = load_tokenizer(model);
  EXPECT_EQ(tokenizer->vocab_size(), 300);
  EXPECT_THAT(framed(*tokenizer, ""), ::testing::ElementsAre(library.bos_id(), library.eos_id()));

  for (int trial = 0; trial < 5; ++trial) {
    const std::string text = random_text(random, alphabet, 45'000);
    const Tokenizer::Cut cut = tokenizer->find_cut(text);
    ASSERT_LT(cut.resume, text.size());
    Ids ids = tokenizer->encode(text.substr(0, cut.end));
    for (const int32_t id : tokenizer->encode(text.substr(cut.resume))) ids.push_back(id);
    EXPECT_TRUE(ids == library.EncodeAsIds(text));
  }
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutALeadingSpace, SentencePiece, ::testing::Bool());

}  // namespace
}  // namespace titan::testing
