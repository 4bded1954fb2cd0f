// The memory that outlives a program, and how any memory is referred to before it exists.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "torchtitan_cpp/graph/matrix.h"
#include "torchtitan_cpp/runtime/memory_plan.h"

namespace titan {

// Bytes of the persistent state, or of one of a program's temporary buffers.
struct Region {
  static constexpr int kState = -1;

  int buffer = kState;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool on_host = false;  // in pinned memory, which only copies reach

  Region part(int64_t begin, int64_t length) const;
  bool operator==(const Region&) const = default;
};

struct Array {
  Region region;
  Matrix shape;

  Array rows(int64_t first, int64_t count) const;
  Array elements(int64_t first, int64_t count) const;  // as one row
  Array element(int64_t index) const { return elements(index, 1); }
  bool operator==(const Array&) const = default;
};

// Named arrays, laid out one after another. They are all zero when a job starts.
class StateLayout {
 public:
  Array add(const std::string& name, const Matrix& shape, MemoryKind kind = MemoryKind::kWorkspace,
            bool on_host = false);
  const Array& at(const std::string& name) const;
  MemoryKind kind_of(const std::string& name) const { return kinds_.at(name); }

  const std::map<std::string, Array>& arrays() const { return arrays_; }
  int64_t host_bytes() const { return host_bytes_; }

  // Of the device's part.
  int64_t bytes() const { return bytes_; }
  Array whole() const { return {{Region::kState, 0, bytes_}, {1, bytes_ / size_of(DType::kFloat32)}}; }

 private:
  std::map<std::string, Array> arrays_;
  std::map<std::string, MemoryKind> kinds_;
  int64_t bytes_ = 0;
  int64_t host_bytes_ = 0;
};

}  // namespace titan
