// Turns a checkpoint into a folder that transformers loads, or its adapters into one for peft. It holds a few
// rows at a time.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/saved_weights.h"

namespace titan {

void refuse_unless_exportable(const ModelArgs& model);

// Several processes may each write a share of the weights; one of them then finishes.
class HfExport {
 public:
  struct Options {
    std::string dtype = "float32";
    int64_t file_bytes = 5'000'000'000;  // only a file with one tensor is larger
    bool adapter = false;
    std::string base_path;  // as for saved_weights()
  };

  // The folder must exist and be empty.
  HfExport(Checkpoint checkpoint, std::string folder, Options options);
  HfExport(const HfExport&) = delete;
  HfExport& operator=(const HfExport&) = delete;

  void write_weights(int64_t share = 0, int64_t shares = 1);

  // After a failure, so that the folder can be used again.
  void remove_weights() const;

  // Writes the config last, so a folder that has it is complete.
  void finish() const;

 private:
  // A parameter, or one expert's rows of it.
  struct Part {
    Parameter parameter;
    int64_t first_row = 0;
  };

  std::string file_name(size_t file) const;
  std::string weights_index() const;
  void copy_part(const Part& source, int64_t first_row, int64_t rows, float* out) const;

  Checkpoint checkpoint_;
  std::string folder_;
  Options options_;
  WeightSource weights_;
  std::map<std::string, std::vector<Part>> tensors_;  // by Hugging Face's names: what each is made of
  std::vector<std::vector<std::string>> files_;       // each one's tensors
  int64_t total_bytes_ = 0;
};

}  // namespace titan
