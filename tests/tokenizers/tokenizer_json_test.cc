// What needs no other library to judge. tests/e2e/test_tokenizer_json.py compares ids with the tokenizers
// library.
#include "tests/tokenizers/texts.h"
#include "torchtitan_cpp/tokenizers/byte_tokens.h"
#include "torchtitan_cpp/tokenizers/pattern.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan::testing {
namespace {

using ::testing::ElementsAre;

constexpr std::string_view kByteLevelJson = R"json({"version": "1.0",
"added_tokens": [{"id": 8, "content": "<s>", "special": true, "normalized": false},
  {"id": 9, "content": "</s>", "special": true, "normalized": false},
  {"id": 10, "content": "<t>", "special": false, "normalized": true, "lstrip": false}],
"normalizer": null,
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
  {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(?i:'s|'t)| ?[^\\s\\p{N}]+|\\d{1,3}|\\s+(?!\\S)"}},
  {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
"model": {"type": "BPE", "dropout": null, "end_of_word_suffix": null,
  "vocab": {"a": 0, "b": 1, "Ġ": 2, "Ċ": 3, "ab": 4, "Ġab": 5, "ĠĠ": 6, "abab": 7},
  "merges": ["a b", ["Ġ", "ab"], "Ġ Ġ", "ab ab"]}})json";

constexpr std::string_view kLlama2Json = R"json({
"added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false}],
"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
  {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
"model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>", "fuse_unk": true,
  "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "<0x0A>": 3, "▁": 4, "a": 5, "b": 6, "ab": 7, "▁ab": 8, "▁▁": 9},
  "merges": ["a b", "▁ ab", "▁ ▁"]}})json";

std::unique_ptr<Tokenizer> load_changed(std::string_view from, std::string_view to) {
  EXPECT_THAT(std::string(kByteLevelJson), ::testing::HasSubstr(std::string(from)));
  return load_content(replace_all(kByteLevelJson, from, to));
}

TEST(TokenizerJson, EncodesAndDecodes) {
  const auto bytes = load_content("\xEF\xBB\xBF\r\n" + std::string(kByteLevelJson));
  EXPECT_EQ(bytes->vocab_size(), 11);
  EXPECT_THAT(framed(*bytes, "abab ab<t>\n"), ElementsAre(8, 7, 5, 10, 3, 9));
  EXPECT_EQ(bytes->decode(Ids{8, 7, 5, 10, 3, 9, 11, -1}), "abab ab<t>\n");

  const auto characters = load_content(std::string(kLlama2Json));
  EXPECT_THAT(framed(*characters, "ab  b\nxy"), ElementsAre(1, 8, 9, 6, 3, 0, 2));
  EXPECT_EQ(characters->decode(Ids{1, 8, 9, 6, 3, 2}), "ab  b\n");
}

TEST(TokenizerJson, OnlyTheMarkersBecomeTokens) {
  const auto tokenizer = load_changed(R"("lstrip": false)", R"("lstrip": true)");
  EXPECT_THAT(tokenizer->encode_marked("a</s>b  <t><s>", Ids{9}), ElementsAre(0, 9, 1, 10));
  EXPECT_EQ(load_changed("<s>", "<start>")->bos(), kNoToken);
}

TEST(TokenizerJson, IsComparedByItsIds) {
  const auto tokenizer = load_content(std::string(kByteLevelJson));
  EXPECT_TRUE(give_same_ids(*tokenizer, *load_changed(R"(["Ġ", "ab"])", R"("Ġ ab")")));
  EXPECT_FALSE(give_same_ids(*tokenizer, *load_changed(R"("a": 0, "b": 1)", R"("a": 1, "b": 0)")));
  EXPECT_FALSE(give_same_ids(*tokenizer, *load_changed(R"(, "ab ab")", "")));
}

TEST(TokenizerJson, TakesBosAndEosFromTheFirstConfigThatHasThem) {
  const TemporaryFolder folder;
  write_file(folder, "tokenizer.json", kByteLevelJson);
  write_file(folder, "tokenizer.model", "not preferred");
  std::vector<uint64_t> fingerprints;
  const auto markers = [&] {
    const auto tokenizer = load_tokenizer(folder.path());
    EXPECT_THAT(fingerprints, ::testing::Not(::testing::Contains(tokenizer->fingerprint())));
    fingerprints.push_back(tokenizer->fingerprint());

    const TemporaryFolder other;
    const TokenizerCopy copy = copy_tokenizer(folder.path());
    for (const auto& [name, content] : copy.files) write_file(other, name, content);
    EXPECT_EQ(load_tokenizer(other / copy.main_file)->fingerprint(), tokenizer->fingerprint());
    return framed(*tokenizer, "");
  };
  EXPECT_THAT(markers(), ElementsAre(8, 9));
  write_file(folder, "config.json", R"({"bos_token_id": 0, "eos_token_id": [1, 2]})");
  EXPECT_THAT(markers(), ElementsAre(0, 1));
  write_file(folder, "special_tokens_map.json", R"({"eos_token": {"content": "<t>"}})");
  EXPECT_THAT(markers(), ElementsAre(0, 10));
  write_file(
      folder, "tokenizer_config.json",
      R"({"bos_token": "</s>", "eos_token": null, "model_max_length": 1000000000000000019884624838656})");
  EXPECT_THAT(markers(), ElementsAre(9, 10));
}

TEST(TokenizerJson, RefusesABadConfig) {
  const TemporaryFolder folder;
  write_file(folder, "tokenizer.json", kByteLevelJson);
  for (const auto& [config, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"bos_token": "<none>"})", "<none>"},
           {R"({"eos_token_id": 11})", "eos_token_id = 11"},
           {R"({"eos_token": 3})", "eos_token is not a token"},
           {R"({"bos_token": )", "tokenizer_config.json is not valid JSON"},
           {"[]", "not a JSON object"},
           {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
           {std::string(100'000, '['), "nested"}}) {
    write_file(folder, "tokenizer_config.json", config);
    expect_refusal([&] { load_tokenizer(folder.path()); }, {cause});
  }
}

TEST(TokenizerJson, RefusesByNameWhatItDoesNotImplement) {
  const std::vector<std::array<std::string, 3>> changes = {
      {R"("type": "BPE")", R"("type": "Unigram")", "Unigram"},
      {R"("dropout": null)", R"("dropout": 0.1)", "dropout"},
      {R"(suffix": null)", R"(suffix": "</w>")", "end_of_word_suffix"},
      {R"("dropout": null)", R"("byte_fallback": true)", "byte_fallback"},
      {R"("normalizer": null)", R"("normalizer": {"type": "NFKC"})", "NFKC"},
      {R"("Split")", R"("Punctuation")", "Punctuation"},
      {R"("Split")", R"("ByteLevel", "add_prefix_space": false)", "after ByteLevel"},
      {"Isolated", "MergedWithNext", "MergedWithNext"},
      {R"("1.0")", R"("2.0")", "version 2.0"},
      {R"(\\d)", R"(\\w)", R"(\w)"},
  };
  for (const auto& change : changes) {
    expect_refusal([&] { load_changed(change[0], change[1]); },
                   {"tokenizer.model", change[2], "not implemented"});
  }
}

TEST(TokenizerJson, RefusesDamage) {
  const std::vector<std::array<std::string, 3>> changes = {
      {"]}}", "", "cut short"},
      {R"("model")", R"("other")", "not a tokenizer.json"},
      {R"("b": 1)", R"("b": 0)", "both have the id 0"},
      {R"("b": 1)", R"("a": 1)", "twice"},
      {R"("b": 1)", R"("b": 4000000000)", "out of range"},
      {R"("b": 1)", R"("b": "1")", "wrong type"},
      {R"("a b")", R"("b a")", R"("b" and "a")"},
      {R"("a b")", R"("ab")", "not two tokens"},
      {R"("id": 9)", R"("id": 19)", "id 19"},
      {"</s>", "<end>", "eos_token"},
      {R"("dropout": null)", R"("unk_token": "?")", "unk_token"},
  };
  for (const auto& change : changes) {
    expect_refusal([&] { load_changed(change[0], change[1]); }, {"tokenizer.model", change[2]});
  }
  expect_refusal([] { load_content("{\"a\":" + std::string(100'000, '[') + "}"); }, {"not valid JSON"});
}

TEST(TokenizerJson, SurvivesFuzzing) {
  for (const std::string_view file : {kByteLevelJson, kLlama2Json}) fuzz_tokenizer(std::string(file), 3000);
}

TEST(TokenizerJson, ACutChangesNoIds) {
  std::mt19937 random(1);
  const std::string with_prefix = replace_all(kByteLevelJson, R"(space": false)", R"(space": true)");
  for (const std::string_view file : {kByteLevelJson, kLlama2Json, std::string_view(with_prefix)}) {
    const auto tokenizer = load_content(std::string(file));
    for (int trial = 0; trial < 10; ++trial) {
      expect_cut_to_change_nothing(*tokenizer,
                                   random_text(random, {"a", "b", "ab", "é", " ", " ", "\n"}, 70'000));
    }
  }
  expect_cut_to_change_nothing(*load_content(std::string(kByteLevelJson)),
                               random_text(random, {"ab", "中", "中", "\n\n"}, 50'000));
}

TEST(TokenizerJson, FindsACutInTextThatIsNotUtf8) {
  std::mt19937 random(1);
  const auto tokenizer = load_content(std::string(kByteLevelJson));
  for (const std::string& text :
       {random_text(random, {"\xF0", "\x80", " "}, 100'000), std::string(100'000, '\x80')}) {
    EXPECT_THAT(tokenizer->find_cut(text).end,
                ::testing::AllOf(::testing::Gt(0), ::testing::Lt(text.size())));
  }
}

// Quadratic time would take hours.
TEST(TokenizerJson, EncodesAWordOfAMillionCharacters) {
  for (const std::string_view file : {kByteLevelJson, kLlama2Json}) {
    const auto tokenizer = load_content(std::string(file));
    for (const std::string_view unit : {"ab", "  "}) {
      const std::string word = replace_all(std::string(500'000, 'x'), "x", unit);
      const Ids ids = tokenizer->encode(word);
      EXPECT_LE(ids.size(), 500'001);
      EXPECT_TRUE(tokenizer->decode(ids) == word);
    }
  }
}

std::vector<std::string_view> words_of(const WordSplitter& splitter, std::string_view text) {
  std::vector<std::string_view> words;
  splitter.split(text, [&](std::string_view word) { words.push_back(word); });
  return words;
}

TEST(WordSplitter, FollowsLlama3sPattern) {
  const WordSplitter splitter(kLlama3Pattern);
  EXPECT_THAT(words_of(splitter, "We'LL pay $12345,  ok?\n\n  héllo 中文 "),
              ElementsAre("We", "'LL", " pay", " $", "123", "45", ",", " ", " ok", "?\n\n", " ", " héllo",
                          " 中文", " "));
  EXPECT_THAT(words_of(splitter, "!\u180E!\u00A0!"), ElementsAre("!\u180E!", "\u00A0", "!"));
}

TEST(WordSplitter, KeepsOrDropsGaps) {
  EXPECT_THAT(words_of(WordSplitter(literal_pattern(".+")), "a.+.+b."), ElementsAre("a", ".+", ".+", "b."));
  EXPECT_THAT(words_of(WordSplitter(R"(\d+)", false), "a12b3c"), ElementsAre("12", "3"));
}

TEST(WordSplitter, RefusesWhatTheDialectsReadDifferently) {
  for (const char* pattern : {"^a", "a$", R"(\bx)", R"(\p{Han})", "[[:alpha:]]", "[a&&b]", R"([\S])",
                              "a{1,3}+", "a{,3}", "(?i:ss)", "(?i:é)", "(?m:.)", "(*UCP)a", "a*"}) {
    expect_refusal([&] { WordSplitter{pattern}; }, {pattern, "not implemented"});
  }
}

TEST(WordSplitter, SurvivesFuzzing) {
  std::mt19937 random(1);
  const std::string text = "aLs é\n12 中'{";
  int compiled = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const std::string pattern = random_text(random, {"a", "é", "\\", "s", "p", "{",  "L", "}", "1", ",",
                                                     "[", "^", "]",  "(", "?", "i:", ")", "+", "|", "."},
                                            1 + (random() % 7));
    try {
      std::string joined;
      for (const std::string_view word : words_of(WordSplitter(pattern), text)) joined += word;
      ASSERT_EQ(joined, text) << pattern;
      ++compiled;
    } catch (const Refusal& refusal) {
      ASSERT_THAT(refusal.what(), ::testing::HasSubstr(pattern));
    }
  }
  EXPECT_GT(compiled, 1000);
}

}  // namespace
}  // namespace titan::testing
