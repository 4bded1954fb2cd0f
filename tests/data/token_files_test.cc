// Megatron's and llm.c's files, read in place.
#include "tests/data/corpus.h"
#include "tests/data/token_formats.h"

namespace titan::testing {
namespace {

using ::testing::ElementsAre;

class TokenFiles : public ::testing::Test {
 protected:
  std::string megatron(const std::string& bin, char code, int64_t width) const {
    write_file(folder, "m.idx", megatron_index(code, width, {4, 3}));
    return write_file(folder, "m.bin", bin);
  }

  void expect_bad(const std::string& path, std::initializer_list<std::string> words) const {
    expect_refusal([&] { printed(path, *bytes); }, words);
  }

  TemporaryFolder folder;
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("");
  std::vector<int64_t> ids = {256, 1, 2, 257, 256, 3, 257};
  std::string documents = "[256,1,2,257]\n[256,3,257]\n";
};

TEST_F(TokenFiles, EveryTypeOfIdIsRead) {
  EXPECT_EQ(printed(write_file(folder, "a.bin", llm_c_file<uint16_t>(ids)), *bytes), documents);
  EXPECT_EQ(printed(write_file(folder, "b.BIN", llm_c_file<uint32_t>(ids)), *bytes), documents);
  EXPECT_EQ(printed(megatron(bytes_as<uint16_t>(ids), 8, 2), *bytes), documents);
  EXPECT_EQ(printed(megatron(bytes_as<int16_t>(ids), 3, 2), *bytes), documents);
  EXPECT_EQ(printed(megatron(bytes_as<int32_t>(ids), 4, 4), *bytes), documents);
  EXPECT_EQ(printed(megatron(bytes_as<int64_t>(ids), 5, 8), *bytes), documents);
  EXPECT_EQ(printed(megatron(bytes_as<uint8_t>({1, 2, 3, 4, 5, 6, 255}), 1, 1), *bytes),
            "[1,2,3,4,5,6,255]\n");
}

TEST_F(TokenFiles, BareIdsNeedTheRightType) {
  EXPECT_EQ(printed(write_file(folder, "a.ds", bytes_as<uint16_t>(ids)), *bytes, {.token_dtype = "uint16"}),
            documents);
  expect_bad(folder / "a.ds", {"training.token_dtype"});
  expect_refusal([&] { printed(folder / "a.ds", *bytes, {.token_dtype = "int32"}); }, {"14 bytes"});
  const std::string wide = write_file(folder, "b.bin", bytes_as<uint32_t>(std::vector<int64_t>(99, 'a')));
  expect_refusal([&] { printed(wide, *bytes, {.token_dtype = "uint16"}); }, {"wider"});
}

TEST_F(TokenFiles, MegatronsPairIsOneFileByAnyOfItsNames) {
  megatron(bytes_as<uint16_t>(ids), 8, 2);
  for (const std::string& path : {folder / "m", folder / "m.idx", folder / "m.*", folder.path()}) {
    EXPECT_EQ(printed(path, *bytes), documents) << path;
  }
  write_file(folder, "m.jsonl", R"({"text": "a"})");
  expect_bad(folder.path(), {"m.jsonl", "m.bin", "*.bin"});
}

TEST_F(TokenFiles, DocumentsMayHaveOnlyBosOrOnlyEos) {
  EXPECT_THAT(documents_in(write_file(folder, "a.bin", llm_c_file<uint16_t>({256, 1, 256, 2})), *bytes),
              ElementsAre(Ids{256, 1}, Ids{256, 2}));
  EXPECT_THAT(documents_in(write_file(folder, "a.bin", llm_c_file<uint16_t>({1, 257, 2, 257})), *bytes),
              ElementsAre(Ids{1, 257}, Ids{2, 257}));
}

TEST_F(TokenFiles, DamageIsRefused) {
  const std::string whole = llm_c_file<uint16_t>(ids);
  expect_bad(write_file(folder, "a.bin", whole.substr(0, whole.size() - 2)), {"a.bin", "cut short"});
  expect_bad(write_file(folder, "a.bin", llm_c_file<uint16_t>({})), {"a.bin", "empty"});
  expect_bad(write_file(folder, "a.bin", bytes_as<uint16_t>(ids)), {"a.bin", "a.idx", "llm.c"});
  expect_bad(write_file(folder, "a.bin", "version https://git-lfs.github.com"), {"a.bin", "Git LFS"});
  expect_bad(write_file(folder, "a.bin", llm_c_file<uint32_t>({1, 2, 272})), {"a.bin, token 3", "272"});
  expect_bad(write_file(folder, "a.bin", llm_c_file<uint32_t>({1, -1})), {"a.bin, token 2", "vocabulary"});
  expect_bad(megatron(bytes_as<uint16_t>(ids), 4, 4), {"m.bin has 14 bytes", "m.idx says 28"});
  expect_bad(megatron(bytes_as<float>(ids), 7, 4), {"m.idx", "integer"});
  write_file(folder, "m.idx", megatron_index(4, 4, {4, 3}).substr(0, 40));
  expect_bad(folder / "m.bin", {"m.idx", "cut short"});
}

// Each rank's samples hold an id that the other would refuse.
TEST_F(TokenFiles, ARankReadsOnlyItsOwnSamples) {
  std::vector<int64_t> many(1 << 19, 5);
  for (size_t i = 8; i < many.size(); i += 16) many[i] = 300;
  LoaderOptions options{.corpora = {dataset_in(write_file(folder, "a.bin", llm_c_file<uint16_t>(many)))},
                        .seq_len = 7,
                        .sharding = {0, 2, 2}};
  DataLoader first(options, *bytes);
  for (int step = 0; step < 10; ++step) EXPECT_EQ(first.next_step(), Ids(8, 5));

  options.sharding.dp_rank = 1;
  expect_refusal([&] { DataLoader(options, *bytes).next_step(); }, {"a.bin, token 9", "300"});
  options.tokens.vocab_size = 301;
  EXPECT_EQ(DataLoader(options, *bytes).next_step().front(), 300);
}

}  // namespace
}  // namespace titan::testing
