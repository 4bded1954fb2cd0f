// A mapped file of tensors: safetensors, or if its name ends in .bin, PyTorch's.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "torchtitan_cpp/base/files.h"

namespace titan {

class TensorFile {
 public:
  struct Tensor {
    std::string dtype;  // as safetensors names it: "F32", "BF16", ...
    std::vector<int64_t> shape;
    int64_t begin = 0;  // in bytes, from the start of the file
    int64_t bytes = 0;
  };

  // Refuses a file that is damaged, cut short or in another format.
  explicit TensorFile(const std::string& path);

  const std::string& path() const { return path_; }
  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  // Whether read() can convert this tensor: F64, F32, BF16 or F16.
  static bool is_readable(const Tensor& tensor);

  // Converts `count` elements, from element `first` in row-major order. `tensor` is one of tensors().
  void read(const Tensor& tensor, int64_t first, int64_t count, float* out) const;

  // Drops the pages that read() touched from this process's resident memory. Reading again is fine.
  void release_pages() const;

 private:
  std::string path_;
  MappedFile file_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace titan
