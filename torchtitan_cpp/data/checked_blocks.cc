#include "torchtitan_cpp/data/checked_blocks.h"

#include <algorithm>
#include <cstring>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

constexpr int64_t kCheckedBytes = 4096;
constexpr int64_t kSealBytes = sizeof(uint64_t);
constexpr int64_t kSealedBytes = kCheckedBytes + kSealBytes;

std::string seal_of(std::string_view block, int64_t index) {
  const uint64_t sum = short_checksum_of(block, index);
  std::string seal(kSealBytes, '\0');
  std::memcpy(seal.data(), &sum, sizeof(sum));
  return seal;
}

}  // namespace

int64_t checked_size(int64_t bytes) { return bytes + ceil_div(bytes, kCheckedBytes) * kSealBytes; }

std::string CheckedEncoder::add(std::string_view bytes) {
  std::string stored;
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kCheckedBytes - block_.size());
    block_ += part;
    bytes.remove_prefix(part.size());
    if (std::ssize(block_) == kCheckedBytes) seal(stored);
  }
  return stored;
}

std::string CheckedEncoder::finish() {
  std::string stored;
  if (!block_.empty()) seal(stored);
  return stored;
}

void CheckedEncoder::seal(std::string& stored) {
  stored += block_;
  stored += seal_of(block_, index_++);
  block_.clear();
}

std::optional<std::string> read_checked(const OpenFile& file, int64_t start, int64_t first, int64_t count) {
  if (count == 0) return "";
  int64_t index = first / kCheckedBytes;
  const int64_t blocks = ceil_div(first + count, kCheckedBytes) - index;
  const std::string stored = file.read_at(start + index * kSealedBytes, blocks * kSealedBytes);
  std::string bytes;
  for (int64_t at = 0; at + kSealBytes < std::ssize(stored); at += kSealedBytes, ++index) {
    const std::string_view sealed = std::string_view(stored).substr(at, kSealedBytes);
    const std::string_view block = sealed.substr(0, sealed.size() - kSealBytes);
    if (!sealed.ends_with(seal_of(block, index))) return std::nullopt;
    bytes += block;
  }
  if (std::ssize(bytes) < first % kCheckedBytes + count) return std::nullopt;
  return bytes.substr(first % kCheckedBytes, count);
}

bool is_intact(const OpenFile& file, int64_t start, int64_t count) {
  constexpr int64_t kBytesAtOnce = 16 * kCheckedBytes;
  for (int64_t first = 0; first < count; first += kBytesAtOnce) {
    if (!read_checked(file, start, first, std::min(kBytesAtOnce, count - first))) return false;
  }
  return true;
}

}  // namespace titan
