// Which files are read, and the documents that they give.
#include "tests/data/compress.h"
#include "tests/data/corpus.h"
#include "torchtitan_cpp/data/record_reader.h"

namespace titan::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using Texts = std::vector<std::string>;

class Documents : public ::testing::Test {
 protected:
  Texts texts_in(const std::string& path) const {
    Texts texts;
    for (const Ids& ids : documents_in(path, *bytes)) texts.emplace_back(ids.begin() + 1, ids.end() - 1);
    return texts;
  }

  Texts texts_of(const std::string& name, std::string_view content) const {
    return texts_in(write_file(folder, name, content));
  }

  // Before any step.
  void expect_bad(const std::string& name, std::string_view content,
                  std::initializer_list<std::string> words) const {
    expect_refusal(
        [&] {
          DataLoader({{dataset_in(write_file(folder, name, content))}, {.cache_dir = cache.path()}, 100},
                     *bytes)
              .next_step();
        },
        words);
  }

  TemporaryFolder cache;
  TemporaryFolder folder;
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
};

TEST_F(Documents, ArePrintedAsJsonArraysEvenWhenEmpty) {
  const std::string path = write_file(folder, "a.jsonl", "{\"text\": \"hi\"}\n{\"text\": \"\"}\n");
  EXPECT_EQ(printed(path, *bytes), "[256,104,105,257]\n[256,257]\n");
  const DatasetTotals totals = tokenize_ahead(dataset_in(path), {.cache_dir = cache.path()}, *bytes);
  EXPECT_EQ(totals.documents, 2);
  EXPECT_EQ(totals.tokens, 6);
}

TEST_F(Documents, JsonLinesMayComeFromWindows) {
  EXPECT_THAT(texts_of("Saved.JSONL",
                       "\xEF\xBB\xBF{\"text\": \"a\"}\r\n\r\n \r\n{\"id\": 1, \"text\": \"b\\n\\u00e9\"}"),
              ElementsAre("a", "b\né"));
}

TEST_F(Documents, JsonLinesMayComeFromPython) {
  EXPECT_THAT(
      texts_of("a.jsonl", R"({"a": NaN, "b": [-Infinity, 123456789012345678901234567890], "ok": true, )"
                          R"("text": "NaN 12 \" \\ud800 \ud800 \udc00 \ud83d\ude00"})"),
      ElementsAre("NaN 12 \" \\ud800 \uFFFD \uFFFD \U0001F600"));
}

TEST_F(Documents, JsonMayBeAnArrayOrIndented) {
  for (const char* content : {
           R"([{"text": "a]\"", "m": [{"text": "}"}]},{"text": "b\\"}])",
           "\xEF\xBB\xBF\r\n[\r\n  {\r\n    \"text\": \"a]\\\"\"\r\n  } ,\r\n  {\"text\": "
           "\"b\\\\\"}\r\n]\r\n",
           "{\n  \"text\": \"a]\\\"\"\n}\n{\n  \"text\": \"b\\\\\"\n}\n",
           "{\"id\": 1,\n \"text\": \"a]\\\"\"}\n{\"text\": \"b\\\\\"}",
           "{\"text\": \"a]\\\"\"}\r{\"text\": \"b\\\\\"}\r",
       }) {
    EXPECT_THAT(texts_of("a.json", content), ElementsAre("a]\"", "b\\")) << content;
  }
}

// Escapes, characters and line ends fall on every kind of boundary between the blocks that are read.
TEST_F(Documents, LongFilesGiveTheSameDocumentsInEveryForm) {
  std::mt19937 random(1);
  const std::vector<std::pair<std::string, std::string>> escapes = {
      {"\"", "\\\""}, {"\\", "\\\\"}, {"\n", "\\n"}, {"}", "}"}, {"漢", "漢"}, {"🙂", "🙂"}};
  Texts texts(12);
  std::string lines;
  std::string array;
  for (std::string& text : texts) {
    std::string record = R"({"text": ")";
    for (size_t length = random() % 40000; length > 0; --length) {
      const auto& [plain, escaped] = escapes[random() % escapes.size()];
      text += plain;
      record += escaped;
    }
    lines += record + "\"}\r\n";
    array += (array.empty() ? "[" : ",") + record + "\"}";
  }
  EXPECT_TRUE(texts_of("a.jsonl.zst", zstd(lines)) == texts);
  EXPECT_TRUE(texts_of("a.json.gz", gzip(array + "]")) == texts);

  std::string clean;
  std::string saved;
  for (int i = 0; i < 1'200'000; ++i) {  // more than the tokenizer is given at once
    const std::string& piece = escapes[2 + random() % 4].first;
    clean += piece;
    saved += piece == "\n" ? "\r\n" : piece;
  }
  EXPECT_TRUE(texts_of("a.txt", saved) == Texts{clean});
}

TEST_F(Documents, TheTextFieldIsANameOrAPath) {
  const std::string path =
      write_file(folder, "a.jsonl", R"({"a": {"b": "1", "c": "2"}, "a.c": "3", "d": "4", "d": "5"})");
  EXPECT_EQ(printed(path, *bytes, {"a.b"}), "[256,49,257]\n");
  EXPECT_EQ(printed(path, *bytes, {"a.c"}), "[256,51,257]\n");
  EXPECT_EQ(printed(path, *bytes, {"d"}), "[256,53,257]\n");
}

TEST_F(Documents, APlainFileIsOneDocument) {
  EXPECT_THAT(texts_of("My Notes.TXT", "\xEF\xBB\xBFone\r\n\ntwo\r "), ElementsAre("one\n\ntwo\n "));
}

TEST_F(Documents, EosSeparatesThoseOfAPlainFile) {
  const std::string path = write_file(folder, "a.txt", "a<|end_of_text|>b<|eot_id|><|end_of_text|>\r\n");
  EXPECT_EQ(printed(path, *bytes, {.rules = {.eos_ends_plain_text = true, .markers = {265}}}),
            "[256,97,257]\n[256,98,265,257]\n");
  EXPECT_EQ(
      printed(path, *bytes, {.rules = {.adds_bos = false, .eos_ends_plain_text = true, .markers = {265}}}),
      "[97,257]\n[98,265,257]\n");
  EXPECT_EQ(texts_in(path).size(), 1);

  std::mt19937 random(1);
  std::vector<Ids> expected;
  std::string joined;
  for (const size_t length : {0, 1'000'000, 5, 1'097'140, 2'500'000, 7}) {  // around what is encoded at once
    const std::string text = random_text(random, {"a", "<", " "}, length);
    expected.push_back(framed(*bytes, text));
    joined += text + "<|end_of_text|>";
  }
  EXPECT_TRUE(documents_in(write_file(folder, "b.txt", joined), *bytes,
                           {.rules = {.eos_ends_plain_text = true}}) == expected);
}

TEST_F(Documents, EosAsAMarkerEndsNoneAndSoCannotBeMasked) {
  const std::string path = write_file(folder, "a.jsonl", R"({"text": "<|begin_of_text|>a<|end_of_text|>b"})");
  TokenOptions options{.rules = {.bos_begins_document = true, .markers = {256, 257}}};
  EXPECT_EQ(printed(path, *bytes, options), "[256,97,257,98,257]\n");
  options.masks_documents = true;
  expect_refusal([&] { printed(path, *bytes, options); },
                 {"a.jsonl:1", "<|end_of_text|>", "document_masking"});
}

TEST_F(Documents, NullTextsAreSkippedAndCounted) {
  EXPECT_THAT(texts_of("a.json", R"(["a\"]", null, {"text": null}, {"text": "b"}, ""])"),
              ElementsAre("a\"]", "b", ""));
  for (int from_the_cache = 0; from_the_cache < 2; ++from_the_cache)
    EXPECT_EQ(tokenize_ahead(dataset_in(folder / "a.json"), {.cache_dir = cache.path()}, *bytes).nulls, 2);
}

TEST_F(Documents, TablesMayHaveAnyUsualDialect) {
  for (const char* content : {
           "id,text\n1,\"a,;\"\"\nb\"\n2,\n3,c\n",
           "\xEF\xBB\xBFid;Text\r\n1;\"a,;\"\"\r\nb\"\r\n\r\n3;c",
           "\ttext\t\"x,y,z\"\r1\t\"a,;\"\"\nb\"\t\r3\tc\t\r",
           "id, text\n1, \"a,;\"\"\nb\"\n  \n3, c\n",
           "sep=|\r\ntext|a,b,c\r\n\"a,;\"\"\nb\"|\r\nc|\r\n",
           "text\n\"a,;\"\"\nb\"\n\"\"\nc\n",
       }) {
    EXPECT_THAT(texts_of("a.csv", content), ElementsAre("a,;\"\nb", "c")) << content;
  }
  EXPECT_THAT(texts_of("a.tsv", std::string("\xFF\xFEt\0e\0x\0t\0\n\0\xE9\0,\0", 16)), ElementsAre("é,"));
  expect_bad("a.csv", "id,body\n1,a\n", {"a.csv", R"("id", "body")", "training.text_field"});
  expect_bad("a.csv", "id,text\n1,a\n2,b,c\n", {"a.csv:3", "3 cells"});
  expect_bad("a.csv", "id,text\n1,\"a\n2,b\n", {"a.csv", "line 2", "never closed"});
  expect_bad("a.tsv", "id\ttext\n1\t\"a\" b\n", {"a.tsv:2", "closing quote"});
  expect_bad("a.csv", "text\ncaf\xE9\n", {"a.csv:2", "CSV UTF-8"});
}

TEST_F(Documents, TextMayBeCompressedInSeveralStreams) {
  const std::array<std::string, 2> lines = {"{\"text\": \"a\"}\n", "{\"text\": \"b\"}\n"};
  EXPECT_THAT(texts_of("a.json.gz", gzip(lines[0]) + gzip(lines[1]) + std::string(9, '\0')),
              ElementsAre("a", "b"));
  EXPECT_THAT(texts_of("a.JSONL.ZST", zstd(lines[0]) + zstd(lines[1])), ElementsAre("a", "b"));
  EXPECT_THAT(texts_of("a.txt.gz", gzip("plain")), ElementsAre("plain"));
  EXPECT_THAT(texts_of("unpacked.txt.gz", "plain"), ElementsAre("plain"));
}

TEST_F(Documents, FoldersAndGlobsAreReadInNameOrder) {
  for (const char* name : {"c.txt", "a.txt", "b/inner.txt", ".cache/x.txt", "README.md", "script.py"}) {
    write_file(folder, name, name);
  }
  write_file(folder, "d.jsonl", R"({"text": "d"})");
  EXPECT_THAT(texts_in(folder.path()), ElementsAre("a.txt", "b/inner.txt", "c.txt", "d"));
  EXPECT_THAT(texts_in(folder / "*.txt"), ElementsAre("a.txt", "c.txt"));
  EXPECT_THAT(texts_in(folder / "{c.txt,b,c*}"), ElementsAre("b/inner.txt", "c.txt"));
  EXPECT_THAT(texts_in(folder / "**/*.txt"), ElementsAre("a.txt", "b/inner.txt", "c.txt"));
  EXPECT_THAT(texts_in(folder / "README.md"), ElementsAre("README.md"));
  EXPECT_THAT(texts_of("odd[1].txt", "literal"), ElementsAre("literal"));

  write_file(folder, "e.warc.gz", "text");
  expect_refusal([&] { texts_in(folder.path()); }, {"e.warc.gz", "JSON"});
}

TEST_F(Documents, TheDefaultIsTheProjectsOwnText) {
  const Dataset dataset = find_training_data({}).at(0);
  EXPECT_THAT(dataset.files.front().path, EndsWith(".md"));
  EXPECT_THAT(dataset.files.back().path, ::testing::HasSubstr("/torchtitan_cpp/"));
  EXPECT_EQ(tokenize_ahead(dataset, {.cache_dir = cache.path()}, *bytes).documents, dataset.files.size());
}

TEST_F(Documents, MissingDataIsRefused) {
  expect_refusal([&] { texts_in("no/such.jsonl"); }, {"training.dataset_path", "no/such.jsonl"});
  expect_refusal([&] { texts_in(folder.path()); }, {folder.path(), "holds no data"});
  expect_refusal([] { find_training_data({.training = {.dataset = "pile"}}); },
                 {"\"pile\"", "training.dataset_path"});
  expect_bad("empty.jsonl", "", {"empty.jsonl", "empty"});
  expect_bad("blank.jsonl", "\n{\"text\": \"\"}\n", {"blank.jsonl", "no text"});
  expect_bad("empty.txt", "", {"empty.txt", "no text"});
}

TEST_F(Documents, DamageIsRefusedWithItsLine) {
  const std::string good = "{\"text\": \"a\"}\n\n";
  expect_bad("a.jsonl", good + "{\"text\": \"b\n", {"a.jsonl:3", "not valid JSON"});
  expect_bad("a.jsonl", good + R"({"text": "b"}{"text": "c"})", {"a.jsonl:3", "not valid JSON"});
  expect_bad("a.jsonl", good + R"({"id": 1, "abstract": "u"})",
             {"a.jsonl:3", "\"text\"", R"("id", "abstract")"});
  expect_bad("a.jsonl", good + R"({"text": 5})", {"a.jsonl:3", "must be a string"});
  expect_bad("a.jsonl", good + "[1]", {"a.jsonl:3", "object"});
  expect_bad("a.jsonl", good + "{\"text\": \"caf\xE9\"}", {"a.jsonl:3", "UTF-8"});
  expect_bad("a.txt", "one\ntwo\ncaf\xE9\nfour", {"a.txt:3", "UTF-8"});
}

TEST_F(Documents, DamageInAnArrayIsRefusedWithItsLine) {
  const std::string good = "[\n{\"text\": \"a\"},\n";
  expect_bad("a.json", good + "{\"text\": \"b\n}]", {"a.json:3", "not closed"});
  expect_bad("a.json", good + R"({"text": "b")", {"a.json:3", "cut short"});
  expect_bad("a.json", good + R"({"text": "b"})", {"a.json:3", "cut short"});
  expect_bad("a.json", good + R"({"text": b}])", {"a.json:3", "not valid JSON"});
  expect_bad("a.json", good + R"({"text": "b"} {"text": "c"}])", {"a.json:3", "comma"});
  expect_bad("a.json", good + "]", {"a.json:3", "comma follows"});
  expect_bad("a.json", good + "5]", {"a.json:3", "object"});
  expect_bad("a.json", good + "{\"text\": \"b\"}]\n[]", {"a.json:4", "after the array"});
  expect_bad("a.json", "[]", {"a.json", "empty"});
}

TEST_F(Documents, TheLimitsAreThoseStated) {
  const auto nested = [](size_t levels) {
    return R"({"text": "a", "b": )" + std::string(levels - 1, '[') + "0" + std::string(levels - 1, ']') + "}";
  };
  EXPECT_THAT(texts_of("a.jsonl", nested(1023)), ElementsAre("a"));
  expect_bad("a.jsonl", nested(1024), {"a.jsonl:1", "1023 levels"});
  expect_bad("a.json", "[" + nested(1'000'000) + "]", {"a.json:1", "1023 levels"});

  std::mt19937 random(1);
  std::string noise(size_t{2} << 20, 'a');  // so that the file is large enough to unpack so far
  for (char& c : noise) c = static_cast<char>(0x80U | random());
  std::string endless = zstd("{\"text\": \"a\"}\n{\"text\": \"" + noise);
  const std::string more = zstd(std::string(kMostRecordBytes / 64, 'a'));
  for (int i = 0; i < 1000; ++i) endless += more;
  expect_bad("a.jsonl.zst", endless, {"a.jsonl.zst:2", "256"});
  expect_bad("b.jsonl.zst", zstd(std::string(size_t{40} << 20, '\n')), {"b.jsonl.zst", "unpacks to more"});
}

TEST_F(Documents, OtherFormatsAreRefusedByName) {
  expect_bad("a.xlsx", "PK", {"a.xlsx", "CSV"});
  expect_bad("a.txt", "\xFF\xFEh", {"a.txt", "UTF-16"});
  expect_bad("a.txt", std::string("a\0b", 3), {"a.txt", "binary"});
  expect_bad("a.json.gz", "version https://git-lfs.github.com/spec/v1\n", {"a.json.gz:1", "Git LFS"});
  expect_bad("a.parquet", "version https://git-lfs.github.com/spec/v1\n", {"a.parquet", "Git LFS"});
  expect_bad("a.txt.gz", gzip(gzip("a")), {"a.txt.gz", "twice"});
}

TEST_F(Documents, ACutOrCorruptArchiveIsRefused) {
  std::mt19937 random(1);
  const std::string text = random_text(random, {"a", "b", " "}, 10000);
  for (auto [name, whole] : {std::pair{"a.txt.gz", gzip(text)}, std::pair{"a.txt.zst", zstd(text)}}) {
    expect_bad(name, "", {name, "archive is empty"});
    expect_bad(name, whole.substr(0, whole.size() / 2), {name, "cut short"});
    expect_bad(name, whole.substr(0, whole.size() - 1), {name, "cut short"});
    expect_bad(name, whole + "more", {name, "corrupt"});
    whole[whole.size() - 2] ^= 1;  // in the trailer
    expect_bad(name, whole, {name, "corrupt"});
  }
}

}  // namespace
}  // namespace titan::testing
