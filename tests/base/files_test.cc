#include "torchtitan_cpp/base/files.h"

#include <gmock/gmock.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "tests/support/temporary_folder.h"

namespace titan {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Files : public ::testing::Test {
 protected:
  int64_t entries() const { return std::distance(std::filesystem::directory_iterator(folder.path()), {}); }

  testing::TemporaryFolder folder;
  std::string path = folder / "file";
};

TEST_F(Files, WhatIsWrittenIsReadAndMapped) {
  for (const std::string& content : {std::string(200'001, 'x'), std::string("a\0b", 3), std::string()}) {
    write_file_atomically(path, content);
    EXPECT_EQ(read_file(path), content);
    EXPECT_EQ(MappedFile(path).bytes(), content);
    EXPECT_EQ(entries(), 1);
  }
}

TEST_F(Files, AReaderSeesOneWholeVersionWhileWritersRace) {
  const std::string first(300'000, 'a');
  const std::string second(100'000, 'b');
  write_file_atomically(path, first);
  std::atomic<int> writing = 2;
  const auto write = [&](const std::string& content) {
    for (int i = 0; i < 10; ++i) write_file_atomically(path, content);
    --writing;
  };
  const std::jthread one(write, first);
  const std::jthread other(write, second);
  for (bool last = false; !last;) {
    last = writing == 0;
    const std::string seen = read_file(path);
    ASSERT_TRUE(seen == first || seen == second);
  }
  EXPECT_EQ(entries(), 1);
}

TEST_F(Files, AFailedWriteLeavesNoDraft) {
  create_folder(path + "/inner");
  EXPECT_THROW(write_file_atomically(path, "text"), Error);
  EXPECT_EQ(entries(), 1);
}

TEST_F(Files, RefusalsNameTheFile) {
  EXPECT_THAT([&] { read_file(path); },
              ThrowsMessage<Refusal>(AllOf(HasSubstr(path), HasSubstr("No such file"))));
  EXPECT_THAT([&] { read_file(folder.path()); }, ThrowsMessage<Refusal>(HasSubstr(folder.path())));
  EXPECT_THAT([&] { MappedFile{folder.path()}; }, ThrowsMessage<Refusal>(HasSubstr("is not a file")));
  write_file_atomically(path, "");
  EXPECT_THAT([&] { create_folder(path + "/inner"); }, ThrowsMessage<Refusal>(HasSubstr(path)));
}

}  // namespace
}  // namespace titan
