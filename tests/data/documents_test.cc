// Which files are read, and the documents that they give.
#include "tests/data/corpus.h"
#include "tests/data/gzip.h"
#include "torchtitan_cpp/data/dataset.h"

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
    const JobConfig config = config_for(write_file(folder, name, content));
    expect_refusal([&] { const DataLoader loader(config, *bytes, {}); }, words);
  }

  TemporaryFolder folder;
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
};

TEST_F(Documents, ArePrintedAsJsonArraysEvenWhenEmpty) {
  const std::string path = write_file(folder, "a.jsonl", "{\"text\": \"hi\"}\n{\"text\": \"\"}\n");
  EXPECT_EQ(printed(path, *bytes), "[256,104,105,257]\n[256,257]\n");
  const DatasetTotals totals = tokenize_dataset(config_for(path), *bytes, nullptr);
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

TEST_F(Documents, APlainFileIsOneDocumentKeptAsItIs) {
  EXPECT_THAT(texts_of("a.txt", "\xEF\xBB\xBFone\r\n\ntwo "), ElementsAre("one\r\n\ntwo "));
}

TEST_F(Documents, EitherFormatMayBeCompressed) {
  EXPECT_THAT(texts_of("a.json.gz", gzip("{\"text\": \"a\"}\n") + gzip("{\"text\": \"b\"}\n")),
              ElementsAre("a", "b"));
  EXPECT_THAT(texts_of("a.txt.gz", gzip("plain")), ElementsAre("plain"));
}

TEST_F(Documents, FoldersAndGlobsAreReadInNameOrder) {
  for (const char* name : {"c.txt", "a.txt", "b/inner.txt", ".cache/x.txt", "README.md", "script.py"}) {
    write_file(folder, name, name);
  }
  write_file(folder, "d.jsonl", R"({"text": "d"})");
  EXPECT_THAT(texts_in(folder.path()), ElementsAre("a.txt", "b/inner.txt", "c.txt", "d"));
  EXPECT_THAT(texts_in(folder / "*.txt"), ElementsAre("a.txt", "c.txt"));
  EXPECT_THAT(texts_in(folder / "{c.txt,b,c*}"), ElementsAre("b/inner.txt", "c.txt"));
  EXPECT_THAT(texts_in(folder / "README.md"), ElementsAre("README.md"));
  EXPECT_THAT(texts_of("odd[1].txt", "literal"), ElementsAre("literal"));

  write_file(folder, "e.parquet", "PAR1");
  expect_refusal([&] { texts_in(folder.path()); }, {"e.parquet", "JSON Lines"});
}

TEST_F(Documents, TheDefaultIsTheProjectsOwnText) {
  const Dataset dataset = find_dataset(JobConfig().training);
  EXPECT_THAT(dataset.files.front().path, EndsWith(".md"));
  EXPECT_THAT(dataset.files.back().path, ::testing::HasSubstr("/torchtitan_cpp/"));
  EXPECT_GT(tokenize_dataset(JobConfig(), *bytes, nullptr).tokens, dataset.bytes);
}

TEST_F(Documents, MissingDataIsRefused) {
  expect_refusal([&] { texts_in("no/such.jsonl"); }, {"training.dataset_path", "no/such.jsonl"});
  expect_refusal([&] { texts_in(folder.path()); }, {folder.path(), "holds no data"});
  expect_refusal([] { find_dataset({.dataset = "c4"}); }, {"\"c4\"", "training.dataset_path"});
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
  expect_bad("a.jsonl", good + R"({"text": null})", {"a.jsonl:3", "must be a string"});
  expect_bad("a.jsonl", good + "\"bare\"", {"a.jsonl:3", "object"});
  expect_bad("a.jsonl", good + "{\"text\": \"caf\xE9\"}", {"a.jsonl:3", "UTF-8"});
  expect_bad("a.json", "[\n  {\"text\": \"a\"}\n]", {"a.json:1", "jq"});
  expect_bad("a.txt", "one\ntwo\ncaf\xE9\nfour", {"a.txt:3", "UTF-8"});
}

TEST_F(Documents, OtherFormatsAreRefusedByName) {
  expect_bad("a.csv", "text\na\n", {"a.csv", "JSON Lines"});
  expect_bad("a.txt", "\xFF\xFEh", {"a.txt", "UTF-16"});
  expect_bad("a.txt", std::string("a\0b", 3), {"a.txt", "binary"});
  expect_bad("a.json.gz", "version https://git-lfs.github.com/spec/v1\n", {"a.json.gz", "Git LFS"});
}

TEST_F(Documents, ACutOrCorruptGzipIsRefused) {
  std::mt19937 random(1);
  std::string whole = gzip(random_text(random, {"a", "b", " "}, 10000));
  expect_bad("cut.txt.gz", whole.substr(0, whole.size() / 2), {"cut.txt.gz", "cut short"});
  expect_bad("cut.txt.gz", whole.substr(0, whole.size() - 1), {"cut.txt.gz", "cut short"});
  whole[whole.size() - 6] ^= 1;  // in the checksum
  expect_bad("bad.txt.gz", whole, {"bad.txt.gz", "corrupt"});
}

}  // namespace
}  // namespace titan::testing
