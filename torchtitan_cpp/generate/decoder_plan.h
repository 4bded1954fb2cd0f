// The programs that continue one sequence on one device, built before anything is allocated.
#pragma once

#include <map>
#include <string>

#include "torchtitan_cpp/models/model.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

// A program that takes the next `tokens` tokens, and what it reads about them.
struct DecoderPass {
  int64_t tokens = 0;
  std::map<std::string, Array> inputs;  // by port name
  Program program;
};

class DecoderPlan {
 public:
  // For sequences of at most `length` tokens.
  DecoderPlan(const LlamaArgs& args, DType dtype, int64_t length);

  const Model& model() const { return model_; }
  int64_t capacity() const { return capacity_; }  // a multiple of the prompt pass's tokens

  // Weights are under their names, in the type that is computed in.
  const StateLayout& state() const { return state_; }
  const Array& logits() const { return logits_; }

  const Program& clear_program() const { return clear_; }
  const DecoderPass& prompt_pass() const { return prompt_pass_; }  // only fills the cache
  const DecoderPass& token_pass() const { return token_pass_; }    // of one token; makes the logits

  const Catalog& catalog() const { return catalog_; }
  int64_t scratch_bytes() const;

 private:
  DecoderPass build_pass(const std::string& name, const Model& model);
  Array array(const std::string& name, const Matrix& shape);

  Model model_;
  int64_t capacity_;
  StateLayout state_;
  Catalog catalog_;
  Array logits_;
  DecoderPass prompt_pass_;
  DecoderPass token_pass_;
  Program clear_;
};

}  // namespace titan
