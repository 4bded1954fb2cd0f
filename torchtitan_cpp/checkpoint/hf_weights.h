// The weights of a Hugging Face Llama folder, under torchtitan's names and in its layout.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/checkpoint/tensor_file.h"

namespace titan {

// "lm_head.weight", for "output.weight"
std::string hugging_face_name(std::string_view name);

// Whether Hugging Face orders this tensor's rows differently, and where it then keeps one of ours: rows 2i
// and 2i + 1 of a head are its rows i and i + head_dim / 2.
bool is_rotary(std::string_view name);
int64_t half_split_row(int64_t row, int64_t head_dim);

// The names are tok_embeddings.weight, layers.N.attention.{wq,wk,wv,wo}.weight,
// layers.N.feed_forward.{w1,w2,w3}.weight, layers.N.{attention_norm,ffn_norm}.weight, norm.weight and, unless
// the embeddings are tied, output.weight.
class HfWeights {
 public:
  // Reads model.safetensors or else pytorch_model.bin, or the shards that its index lists. Refuses tensors
  // that a Llama has no place for.
  HfWeights(const std::string& folder, int64_t head_dim);

  // Sorted.
  std::vector<std::string> names() const;

  // As stored: one dimension or two. Like read(), refuses a name that the folder lacks.
  std::vector<int64_t> shape(const std::string& name) const;

  // Writes a block of the tensor, row r at out + r * out_stride. A 1-D tensor is n rows of one column. The
  // rows of wq and wk come in the order in which RoPE rotates adjacent pairs. Leaves none of the file
  // resident.
  void read(const std::string& name, int64_t row_begin, int64_t rows, int64_t col_begin, int64_t cols,
            float* out, int64_t out_stride) const;

 private:
  struct Weight {
    const TensorFile* file;
    const TensorFile::Tensor* tensor;
    bool rotary;  // stored with each head's pairs split into two halves
  };

  void add(const TensorFile& file, const std::string& stored_name);
  const Weight& find(const std::string& name) const;

  std::string folder_;
  int64_t head_dim_;
  std::map<std::string, TensorFile> files_;
  std::map<std::string, Weight> weights_;
};

}  // namespace titan
