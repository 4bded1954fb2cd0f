#include "torchtitan_cpp/data/checked_blocks.h"

#include <fcntl.h>

#include <random>

#include "tests/data/corpus.h"

namespace titan::testing {
namespace {

std::string in_checked_blocks(std::string_view bytes, std::mt19937& random) {
  CheckedEncoder encoder;
  std::string stored;
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, random() % 9000);
    stored += encoder.add(part);
    bytes.remove_prefix(part.size());
  }
  return stored + encoder.finish();
}

TEST(CheckedBlocks, AnyRangeReadsBack) {
  std::mt19937 random(1);
  const TemporaryFolder folder;
  for (const int64_t size : {0, 1, 4095, 4096, 4097, 8192, 30'000}) {
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const OpenFile file(write_file(folder, "blocks", "head" + in_checked_blocks(bytes, random)), O_RDONLY);
    EXPECT_EQ(file.size(), 4 + checked_size(size));
    EXPECT_EQ(read_checked(file, 4, 0, size), bytes);
    EXPECT_EQ(read_checked(file, 4, 0, size + 1), std::nullopt);
    for (int round = 0; round < 100; ++round) {
      const int64_t first = std::uniform_int_distribution<int64_t>(0, size)(random);
      const int64_t count = std::uniform_int_distribution<int64_t>(0, size - first)(random);
      ASSERT_EQ(read_checked(file, 4, first, count), bytes.substr(first, count)) << first << " + " << count;
    }
  }
}

TEST(CheckedBlocks, EveryChangedByteAndEveryCutIsSeen) {
  std::mt19937 random(1);
  const TemporaryFolder folder;
  const std::string stored = in_checked_blocks(std::string(4200, 'a'), random);
  const OpenFile file(write_file(folder, "blocks", stored), O_RDWR);
  for (int64_t at = std::ssize(stored) - 1; at >= 0; --at) {
    file.write_at(at, std::string(1, static_cast<char>(stored[at] ^ (1 << at % 8))));
    ASSERT_EQ(read_checked(file, 0, 4095, 2), std::nullopt) << at;
    file.write_at(at, stored.substr(at, 1));
  }
  ASSERT_EQ(read_checked(file, 0, 4095, 2), "aa");
  for (int64_t size = std::ssize(stored) - 1; size >= 0; --size) {
    std::filesystem::resize_file(file.path(), size);
    ASSERT_EQ(read_checked(file, 0, 4095, 2), std::nullopt) << size;
  }
}

}  // namespace
}  // namespace titan::testing
