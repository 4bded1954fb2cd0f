#include <absl/strings/escaping.h>

#include <map>

#include "tests/data/corpus.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;
using Vocabulary = std::map<std::string, int32_t>;

// The bytes, then random words over a few letters, so that merges compete and tie.
Vocabulary random_vocabulary(std::mt19937& random) {
  Vocabulary vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary.emplace(std::string(1, static_cast<char>(byte)), byte);
  while (vocabulary.size() < 330) {
    vocabulary.emplace(random_text(random, {"a", "b", "é"}, 1 + random() % 5), vocabulary.size());
  }
  return vocabulary;
}

std::string tiktoken_file(const Vocabulary& vocabulary, const std::string& line_end = "\n") {
  std::string file;
  for (const auto& [bytes, rank] : vocabulary)
    file += fmt::format("{} {}{}", absl::Base64Escape(bytes), rank, line_end);
  return file;
}

std::unique_ptr<Tokenizer> load_content(const std::string& content) {
  const TemporaryFolder folder;
  return load_tokenizer(write_file(folder, "tokenizer.model", content));
}

// Byte-pair encoding as it is defined, in quadratic time.
Ids naive_bpe(const Vocabulary& vocabulary, const std::string& word) {
  if (vocabulary.contains(word)) return {vocabulary.at(word)};
  std::vector<std::string> parts;
  for (const char byte : word) parts.emplace_back(1, byte);
  while (true) {
    std::map<int32_t, size_t> merges;  // the leftmost place of each rank
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const auto found = vocabulary.find(parts[i] + parts[i + 1]);
      if (found != vocabulary.end()) merges.emplace(found->second, i);
    }
    if (merges.empty()) break;
    const size_t best = merges.begin()->second;
    parts[best] += parts[best + 1];
    parts.erase(parts.begin() + static_cast<int64_t>(best) + 1);
  }
  Ids ids;
  for (const std::string& part : parts) ids.push_back(vocabulary.at(part));
  return ids;
}

TEST(ByteTokenizer, EncodesEachByteAsItself) {
  const auto tokenizer = load_tokenizer("");
  EXPECT_THAT(framed(*tokenizer, "aé"), ElementsAre(256, 'a', 0xC3, 0xA9, 257));
  EXPECT_EQ(tokenizer->vocab_size(), 272);
}

TEST(Tiktoken, MergesLikeTheDefinition) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const Vocabulary vocabulary = random_vocabulary(random);
    const auto tokenizer = load_content(tiktoken_file(vocabulary));
    for (int i = 0; i < 50; ++i) {
      const std::string first = random_text(random, {"a", "a", "b", "é"}, 1 + random() % 40);
      const std::string second = " " + random_text(random, {"a", "b"}, 1 + random() % 5);
      Ids expected = naive_bpe(vocabulary, first);
      for (const int32_t id : naive_bpe(vocabulary, second)) expected.push_back(id);
      ASSERT_EQ(tokenizer->encode(first + second), expected) << first << second;
    }
  }
}

TEST(Tiktoken, SpecialTokensFollowTheRanks) {
  std::mt19937 random(2);
  const auto tokenizer = load_content(tiktoken_file(random_vocabulary(random), "\r\n"));
  EXPECT_THAT(framed(*tokenizer, ""), ElementsAre(330, 331));
  EXPECT_EQ(tokenizer->vocab_size(), 330 + 256);
}

TEST(Tiktoken, AStreamedFileGivesTheIdsOfTheWholeText) {
  std::mt19937 random(3);
  const auto tokenizer = load_content(tiktoken_file(random_vocabulary(random)));
  const std::string text = random_text(random, {"a", "b", "é", "é", "ab", " ", "\n"}, 1'800'000);
  ASSERT_GT(text.size(), Tokenizer::kCutWindow);
  const TemporaryFolder folder;
  EXPECT_TRUE(documents_in(write_file(folder, "long.txt", text), *tokenizer) ==
              std::vector<Ids>{framed(*tokenizer, text)});
}

TEST(WordSplitter, FollowsLlama3sPattern) {
  const WordSplitter splitter;
  EXPECT_THAT(splitter.split("We'LL pay $12345,  ok?\n\n  héllo 中文 "),
              ElementsAre("We", "'LL", " pay", " $", "123", "45", ",", " ", " ok", "?\n\n", " ", " héllo",
                          " 中文", " "));
  EXPECT_THAT(splitter.split("!\u180E!\u00A0!"), ElementsAre("!\u180E!", "\u00A0", "!"));
}

TEST(WordSplitter, CutsRunsAfter25000Characters) {
  std::string letters;
  for (int i = 0; i < 50'001; ++i) letters += "é";
  EXPECT_THAT(WordSplitter().split(letters), ElementsAre(SizeIs(50'000), SizeIs(50'000), SizeIs(2)));
  EXPECT_THAT(WordSplitter().split(std::string(25'001, ' ')), ElementsAre(SizeIs(25'000), SizeIs(1)));
  EXPECT_THAT(WordSplitter().split(std::string(25'000, 'a') + " b"), ElementsAre(SizeIs(25'000), " b"));
}

TEST(LoadTokenizer, LooksInsideAFolder) {
  std::mt19937 random(4);
  const TemporaryFolder folder;
  expect_refusal([&] { load_tokenizer(folder.path()); }, {folder.path(), "no tokenizer.model"});
  write_file(folder, "tokenizer.json", "{}");
  expect_refusal([&] { load_tokenizer(folder.path()); }, {"tokenizer.json", "Hugging Face"});
  write_file(folder, "original/tokenizer.model", tiktoken_file(random_vocabulary(random)));
  EXPECT_EQ(load_tokenizer(folder.path())->kind(), "tiktoken");
}

TEST(LoadTokenizer, RefusesOtherAndDamagedFiles) {
  std::mt19937 random(5);
  const Vocabulary vocabulary = random_vocabulary(random);
  const std::string good = tiktoken_file(vocabulary);
  expect_refusal([] { load_tokenizer("no/such.model"); }, {"model.tokenizer_path", "no/such.model"});
  expect_refusal([] { load_content(""); }, {"tokenizer.model", "neither"});
  expect_refusal([] { load_content("just some text\n"); }, {"neither"});
  expect_refusal([] { load_content("version https://git-lfs.github.com/spec/v1\n"); }, {"Git LFS"});
  expect_refusal([&] { load_content(good + "enp6"); }, {"tokenizer.model:331"});
  expect_refusal([&] { load_content(good + "YQ== 330"); }, {"tokenizer.model:331", "twice"});
  expect_refusal([&] { load_content(good + "enp6 5"); }, {"rank 5"});
  expect_refusal([] { load_content("YQ== 0\n"); }, {"byte 0x00"});
}

}  // namespace
}  // namespace titan::testing
