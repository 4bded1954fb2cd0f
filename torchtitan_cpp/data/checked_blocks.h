// Bytes on disk whose damage cannot pass unseen, however few of them are read. They lie in blocks of 4 KiB,
// the last one shorter. Each is followed by its XXH3, seeded with its index, as a little-endian uint64.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "torchtitan_cpp/data/open_file.h"

namespace titan {

// What so many bytes take on disk.
int64_t checked_size(int64_t bytes);

// Turns bytes that come a part at a time into what is stored.
class CheckedEncoder {
 public:
  // The blocks that these bytes complete.
  std::string add(std::string_view bytes);
  // The last block.
  std::string finish();

 private:
  void seal(std::string& stored);

  std::string block_;
  int64_t index_ = 0;
};

// `count` bytes from the `first` on, of blocks that run from `start` to the file's end. Nothing if a block
// that they touch is damaged or missing.
std::optional<std::string> read_checked(const OpenFile& file, int64_t start, int64_t first, int64_t count);

// Whether the first `count` bytes can all be read so. Takes little memory.
bool is_intact(const OpenFile& file, int64_t start, int64_t count);

}  // namespace titan
