// Writing a safetensors file, a few rows at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/checkpoint/file_system.h"

namespace titan {

struct OutputTensor {
  std::string name;
  std::vector<int64_t> shape;  // a 1-D tensor is rows of one column
  // Writes `rows` whole rows, from `first_row`, with no gaps between them.
  std::function<void(int64_t first_row, int64_t rows, float* out)> read;
  std::string dtype = "float32";  // that it is stored in: that, bfloat16 or float16
};

int64_t stored_bytes(const std::vector<int64_t>& shape, std::string_view dtype);

// Rounds, writes, syncs, and returns the file's checksum. Refuses a value that is not finite, or
// would not be in its type.
std::string write_safetensors(FileSystem& files, const std::string& path,
                              std::span<const OutputTensor> tensors);

}  // namespace titan
