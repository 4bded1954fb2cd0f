// Apart from the other tokenizer tests, because Debian's SentencePiece header clashes with Abseil's.
#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include "tests/tokenizers/texts.h"
#include "torchtitan_cpp/base/files.h"

namespace titan::testing {
namespace {

// A small model with Llama 2's settings, but for `changes`: the trainer takes a flag's first value.
std::string train_model(const TemporaryFolder& folder, const std::string& text, const std::string& changes) {
  const std::string arguments = fmt::format(
      "{} --input={} --model_prefix={} --model_type=bpe --vocab_size=300 --byte_fallback=true "
      "--normalization_rule_name=identity --remove_extra_whitespaces=false --hard_vocab_limit=false "
      "--allow_whitespace_only_pieces=true --num_threads=1 --minloglevel=2",
      changes, write_file(folder, "training", text), folder / "tokenizer");
  check(sentencepiece::SentencePieceTrainer::Train(arguments).ok(), "cannot train a SentencePiece model");
  return folder / "tokenizer.model";
}

class SentencePieceModel : public ::testing::TestWithParam<std::string> {
 protected:
  std::mt19937 random{1};
  std::vector<std::string> alphabet = {"the", "cat", "é", "s", " ", " ", " ", "\n"};
  TemporaryFolder folder;
  std::string model = train_model(folder, random_text(random, alphabet, 5000), GetParam());
};

TEST_P(SentencePieceModel, GivesTheLibrarysIds) {
  sentencepiece::SentencePieceProcessor library;
  ASSERT_TRUE(library.Load(model).ok());
  const auto tokenizer = load_tokenizer(model);
  EXPECT_EQ(tokenizer->vocab_size(), library.GetPieceSize());
  EXPECT_THAT(framed(*tokenizer, ""), ::testing::ElementsAre(library.bos_id(), library.eos_id()));
  alphabet.insert(alphabet.end(), {"中", "🙂", "▁", "<s>", "<0x41>", "\t", "\uFFFD", std::string(1, '\0')});
  for (int trial = 0; trial < 1000; ++trial) {
    const std::string text = random_text(random, alphabet, random() % 50);
    const Ids ids = library.EncodeAsIds(text);
    ASSERT_EQ(tokenizer->encode(text), ids) << text;
    ASSERT_EQ(tokenizer->decode(ids), library.DecodeIds(ids));
  }
}

// Not of Unigram, which chooses between equally good splits by how its running score rounds.
class SentencePieceBpeModel : public SentencePieceModel {};

TEST_P(SentencePieceBpeModel, ACutChangesNoIds) {
  const auto tokenizer = load_tokenizer(model);
  for (int trial = 0; trial < 3; ++trial) {
    expect_cut_to_change_nothing(*tokenizer, random_text(random, alphabet, 50'000));
  }
}

const auto kBpeSettings =
    ::testing::Values("--add_dummy_prefix=true", "--add_dummy_prefix=false", "--split_by_whitespace=false",
                      "--user_defined_symbols=cats", "--byte_fallback=false");
INSTANTIATE_TEST_SUITE_P(Bpe, SentencePieceBpeModel, kBpeSettings);
INSTANTIATE_TEST_SUITE_P(Bpe, SentencePieceModel, kBpeSettings);
INSTANTIATE_TEST_SUITE_P(Unigram, SentencePieceModel,
                         ::testing::Values("--byte_fallback=false --model_type=unigram"));

// The library alone would take minutes.
TEST(SentencePieceFile, JoinsAMillionUnknownCharacters) {
  std::mt19937 random(1);
  const TemporaryFolder folder;
  const auto tokenizer =
      load_tokenizer(train_model(folder, "the cat sat", "--byte_fallback=false --model_type=unigram"));
  EXPECT_EQ(tokenizer->encode(random_text(random, {"中"}, 1'000'000)), tokenizer->encode("中"));
}

TEST(SentencePieceFile, IsRefusedWhereverItIsCut) {
  const TemporaryFolder folder;
  const std::string file = read_file(train_model(folder, "the cat sat", "--byte_fallback=false"));
  for (size_t size = 0; size < file.size(); ++size) {
    expect_refusal([&] { load_content(file.substr(0, size)); }, {"tokenizer.model"});
  }
}

TEST(SentencePieceFile, SurvivesFuzzing) {
  const TemporaryFolder folder;
  fuzz_tokenizer(read_file(train_model(folder, "the cat sat", "--vocab_size=280")), 1000);
}

}  // namespace
}  // namespace titan::testing
