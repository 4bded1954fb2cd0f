// A model's parameters, read from a Hugging Face folder.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "torchtitan_cpp/checkpoint/index.h"
#include "torchtitan_cpp/checkpoint/tensor_file.h"
#include "torchtitan_cpp/models/family.h"

namespace titan {

class HfWeights {
 public:
  // Reads model.safetensors or else pytorch_model.bin, or the shards that its index lists. Refuses a folder
  // whose tensors are not exactly the model's.
  HfWeights(std::string folder, const Model& model);
  // The same for one file of adapters.
  HfWeights(const std::string& file, const std::vector<Parameter>& adapters);
  HfWeights(const HfWeights&) = delete;
  HfWeights& operator=(const HfWeights&) = delete;

  // Writes a block of the parameter in our layout, row r at out + r * stride. Leaves none of the file
  // resident. Refuses a tied table that is stored twice, with different values.
  void read(const Parameter& parameter, const Block& block, float* out, int64_t stride) const;

 private:
  struct Stored {
    const TensorFile* file;
    const TensorFile::Tensor* tensor;
  };

  void open_files();
  void find_tensors(const std::vector<Parameter>& parameters, const HfLayout& layout);
  void refuse_misfit(const Parameter& parameter, const std::string& name) const;
  void read_unstacked(const Parameter& parameter, const Block& block, float* out, int64_t stride) const;
  static void read_stored(const Stored& stored, const Parameter& parameter, const Block& block, float* out,
                          int64_t stride);

  std::string folder_;
  const char* remedy_;
  std::map<std::string, TensorFile> files_;
  std::map<std::string, Stored> tensors_;  // by HfTensor's names
};

}  // namespace titan
