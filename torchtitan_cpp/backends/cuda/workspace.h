#pragma once

#include <cstddef>
#include <cstdint>

#include "torchtitan_cpp/base/numbers.h"

namespace titan::cuda {

inline void* advance(void* pointer, int64_t bytes) { return static_cast<std::byte*>(pointer) + bytes; }

inline bool is_aligned(const void* pointer, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

// Divides a kernel's workspace into parts, each aligned to 256 bytes as the whole is.
class WorkspaceLayout {
 public:
  // The part's offset.
  int64_t reserve(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ += round_up(bytes, 256);
    return offset;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace titan::cuda
