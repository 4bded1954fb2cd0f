#include <absl/strings/escaping.h>

#include <map>

#include "tests/tokenizers/texts.h"

namespace titan::testing {
namespace {

using ::testing::ElementsAre;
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
  EXPECT_EQ(tokenizer->decode(framed(*tokenizer, "aé")), "aé");
  EXPECT_EQ(tokenizer->vocab_size(), 272);
}

TEST(Tiktoken, MergesLikeTheDefinition) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const Vocabulary vocabulary = random_vocabulary(random);
    const auto tokenizer = load_content(tiktoken_file(vocabulary));
    for (int i = 0; i < 50; ++i) {
      const std::string first = random_text(random, {"a", "a", "b", "é"}, 1 + random() % 60);
      const std::string second = " " + random_text(random, {"a", "b"}, 1 + random() % 5);
      Ids expected = naive_bpe(vocabulary, first);
      for (const int32_t id : naive_bpe(vocabulary, second)) expected.push_back(id);
      ASSERT_EQ(tokenizer->encode(first + second), expected) << first << second;
      ASSERT_EQ(tokenizer->decode(framed(*tokenizer, first + second)), first + second);
    }
  }
}

TEST(Tiktoken, SpecialTokensFollowTheRanks) {
  std::mt19937 random(2);
  const auto tokenizer = load_content(tiktoken_file(random_vocabulary(random), "\r\n"));
  EXPECT_THAT(framed(*tokenizer, ""), ElementsAre(330, 331));
  EXPECT_EQ(tokenizer->vocab_size(), 330 + 256);
}

TEST(Tiktoken, ACutChangesNoIds) {
  std::mt19937 random(3);
  const auto tokenizer = load_content(tiktoken_file(random_vocabulary(random)));
  expect_cut_to_change_nothing(*tokenizer, random_text(random, {"a", "b", "é", "ab", " ", "\n"}, 900'000));
}

TEST(Tiktoken, CutsRunsAfter25000Characters) {
  Vocabulary vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary.emplace(std::string(1, static_cast<char>(byte)), byte);
  for (const char* token : {"é", "éb"}) vocabulary.emplace(token, vocabulary.size());
  const auto tokenizer = load_content(tiktoken_file(vocabulary));
  std::string letters;
  for (int i = 0; i < 24'999; ++i) letters += "é";
  EXPECT_EQ(tokenizer->encode(letters + "b").back(), vocabulary["éb"]);
  EXPECT_EQ(tokenizer->encode(letters + "éb").back(), 'b');
  EXPECT_EQ(tokenizer->encode(letters + " éb").back(), vocabulary["éb"]);
}

TEST(Tiktoken, SurvivesFuzzing) {
  std::mt19937 random(6);
  fuzz_tokenizer(tiktoken_file(random_vocabulary(random)), 1000);
}

TEST(LoadTokenizer, FingerprintsFollowTheContent) {
  std::mt19937 random(7);
  const std::string file = tiktoken_file(random_vocabulary(random));
  const uint64_t fingerprint = load_content(file)->fingerprint();
  EXPECT_EQ(load_content(file)->fingerprint(), fingerprint);
  EXPECT_NE(load_content(tiktoken_file(random_vocabulary(random)))->fingerprint(), fingerprint);
  EXPECT_NE(load_tokenizer("")->fingerprint(), fingerprint);
}

TEST(LoadTokenizer, LooksInsideAFolder) {
  std::mt19937 random(4);
  const TemporaryFolder folder;
  expect_refusal([&] { load_tokenizer(folder.path()); }, {folder.path(), "no tokenizer.model"});
  write_file(folder, "original/tokenizer.model", tiktoken_file(random_vocabulary(random)));
  EXPECT_EQ(load_tokenizer(folder.path())->kind(), "tiktoken");
}

TEST(LoadTokenizer, RefusesOtherAndDamagedFiles) {
  std::mt19937 random(5);
  const Vocabulary vocabulary = random_vocabulary(random);
  const std::string good = tiktoken_file(vocabulary);
  expect_refusal([] { load_tokenizer("no/such.model"); }, {"model.tokenizer_path", "no/such.model"});
  expect_refusal([] { load_content(""); }, {"tokenizer.model", "empty"});
  expect_refusal([] { load_content("<!doctype html>"); }, {"web page"});
  expect_refusal([] { load_content("\xFF\xFE{"); }, {"UTF-16"});
  expect_refusal([] { load_content("just some text\n"); }, {"neither"});
  expect_refusal([] { load_content("version https://git-lfs.github.com/spec/v1\n"); }, {"Git LFS"});
  expect_refusal([&] { load_content(good + "enp6"); }, {"tokenizer.model:331"});
  expect_refusal([&] { load_content(good + "YQ== 330"); }, {"tokenizer.model:331", "twice"});
  expect_refusal([&] { load_content(good + "enp6 5"); }, {"rank 5"});
  expect_refusal([] { load_content("YQ== 0\n"); }, {"byte 0x00"});
}

}  // namespace
}  // namespace titan::testing
