// A Llama in float64, written as scalar formulas. Its gradients come from a tape, so it shares no derivative,
// and no code, with the product.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/models/model_args.h"

namespace titan::testing {

// By parameter name, row-major.
using NamedValues = std::map<std::string, std::vector<double>>;

struct PlainBatch {
  std::span<const int32_t> samples;  // as in base/sample.h
  int64_t seq_len = 0;
  int32_t document_end = -1;  // attention does not look back past this token
  // Cuts the blocks' linear operands to float8's precision, though not to its range. The result is no more
  // exact than a float8 run's, and shows how far off one may be.
  bool rounds_like_float8 = false;
  bool rounds_output = false;  // likewise
};

struct PlainResult {
  double loss = 0;
  NamedValues gradients;
};

PlainResult plain_llama(const ModelArgs& args, const NamedValues& weights, const PlainBatch& batch);

}  // namespace titan::testing
