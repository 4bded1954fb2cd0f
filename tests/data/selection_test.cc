// Which files of a folder or glob are read.
#include "tests/data/compress.h"
#include "tests/data/corpus.h"

namespace titan::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Names = std::vector<std::string>;

class Choice : public ::testing::Test {
 protected:
  void lay_out(const Names& names) {
    fs::remove_all(folder / "data");
    for (const std::string& name : names) write(name, record(name));
  }

  static std::string record(const std::string& text) { return R"({"text": ")" + text + "\"}\n"; }
  void write(const std::string& name, std::string_view content) {
    write_file(folder, "data/" + name, content);
  }

  Names names_in(const Dataset& dataset) const {
    Names names;
    for (const DataFile& file : dataset.files)
      names.push_back(fs::path(file.path).lexically_relative(folder / "data"));
    return names;
  }

  Names trained(const std::string& pattern = "") {
    config.training.dataset_path = folder / ("data/" + pattern);
    return names_in(find_training_data(config).front());
  }

  TemporaryFolder folder;
  JobConfig config;
};

TEST_F(Choice, OneSplitIsRead) {
  lay_out({"c4-train.0.json", "c4-validation.0.json", "test/train.json", "train/test_a.json", "x_dev.json"});
  EXPECT_THAT(trained(), ElementsAre("c4-train.0.json", "train/test_a.json"));
  EXPECT_THAT(find_training_data(config).front().notes, ElementsAre(HasSubstr("c4-validation.0.json")));
  EXPECT_THAT(trained("*.json"), ElementsAre("c4-train.0.json"));
  EXPECT_THAT(trained("*{train,dev}*.json"), ElementsAre("c4-train.0.json", "x_dev.json"));
  EXPECT_THAT(trained("x*"), ElementsAre("x_dev.json"));
  config.training.dataset_split = "all";
  EXPECT_EQ(trained().size(), 5);
  config.training.dataset_split = "valid";
  EXPECT_THAT(trained(), ElementsAre("c4-validation.0.json", "x_dev.json"));
  config.validation.dataset_path = folder / "data";
  EXPECT_THAT(names_in(find_validation_data(config).front().data),
              ElementsAre("c4-validation.0.json", "x_dev.json"));
}

TEST_F(Choice, FilesOfNoSplitAreForTrainingUnlessThatIsUnclear) {
  lay_out({"contest.jsonl", "part1.jsonl", "val.jsonl"});
  EXPECT_THAT(trained(), ElementsAre("contest.jsonl", "part1.jsonl"));
  write("dog training.jsonl", record(""));
  expect_refusal([&] { trained(); }, {"dog training.jsonl", "training.dataset_split"});
  lay_out({"test.jsonl"});
  expect_refusal([&] { trained(); }, {"no train split", "training.dataset_split"});
}

TEST_F(Choice, OneOfARepositorysCorporaIsRead) {
  lay_out({"en/c4-train.0.json", "en/c4-validation.0.json", "en.noblocklist/c4-train.0.json"});
  EXPECT_THAT(trained(), ElementsAre("en/c4-train.0.json"));
  lay_out({"raw/train.json", "clean/train.json"});
  write("README.md", "---\nconfigs:\n- config_name: raw\n- config_name: clean\n---\n");
  expect_refusal([&] { trained(); }, {"clean, raw"});
  write("README.md", "---\nconfigs:\n- config_name: raw\n- config_name: clean\n  default: true\n---\n");
  EXPECT_THAT(trained(), ElementsAre("clean/train.json"));
}

TEST_F(Choice, EachFileIsReadOnceAndHeldOutOnesNever) {
  lay_out({"a.jsonl", "b.jsonl", "held.jsonl"});
  write("a.jsonl.gz", gzip(record("a.jsonl")));
  write("a.csv", "text\na.jsonl\n");
  write("b.jsonl.gz", gzip(record("an older log")));
  write("held.jsonl.zst", zstd(record("held.jsonl")));
  write("copy.jsonl", record("held.jsonl"));
  fs::create_symlink("a.jsonl", folder / "data/c.jsonl");
  fs::create_hard_link(folder / "data/b.jsonl", folder / "data/d.jsonl");
  config.validation.dataset_path = folder / "data/held.jsonl";
  EXPECT_THAT(trained(), ElementsAre("a.jsonl", "b.jsonl", "b.jsonl.gz"));
}

TEST_F(Choice, MetadataStopsNothingButDamageDoes) {
  lay_out({"a.jsonl", "metadata.jsonl", "CHANGELOG.md", "HOWTO.md", "md5sums.txt", "a.jsonl.idx",
           "a_doc_idx.npy"});
  write("state.json", "[1, 2]");
  write("counts.json", R"({"rows": 2})");
  write("labels.csv", "id,label\n1,2\n");
  write("b.jsonl", R"({"content": "b"})");
  write("c.json", R"({"text": "cut)");
  EXPECT_THAT(trained(), ElementsAre("a.jsonl", "b.jsonl", "c.json", "metadata.jsonl"));
  lay_out({"notes.txt", "story.md", "CHANGELOG.md"});
  EXPECT_THAT(trained(), ElementsAre("notes.txt", "story.md"));
}

TEST_F(Choice, LinksInCirclesEnd) {
  lay_out({"a.jsonl"});
  for (int from = 0; from < 12; ++from) {
    fs::create_directory(folder / fmt::format("data/d{}", from));
    fs::create_directory_symlink("..", folder / fmt::format("data/d{}/up", from));
    for (int to = 0; to < 12; ++to)
      fs::create_directory_symlink(fmt::format("../d{}", to), folder / fmt::format("data/d{}/{}", from, to));
  }
  for (const char* pattern : {"", "**/*.jsonl", "{**/a.jsonl,b}"})
    EXPECT_THAT(trained(pattern), ElementsAre("a.jsonl")) << pattern;
}

}  // namespace
}  // namespace titan::testing
