// The programs that continue one sequence on one device, built before anything is allocated.
#pragma once

#include "torchtitan_cpp/train/rank_model.h"

namespace titan {

// A program that takes the next few tokens.
struct DecoderPass {
  RankModel model;
  Program program;

  int64_t tokens() const { return model.model().microbatch.tokens(); }
};

class DecoderPlan {
 public:
  // For sequences of at most `length` tokens.
  DecoderPlan(const ModelArgs& args, DType dtype, int64_t length);

  const Model& model() const { return token_pass_.model.model(); }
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
  void build_program(const std::string& name, DecoderPass& pass);

  RankSetting setting_;
  int64_t capacity_;
  StateLayout state_;
  Catalog catalog_;
  Array logits_;
  DecoderPass token_pass_;
  DecoderPass prompt_pass_;
  Program clear_;
};

}  // namespace titan
