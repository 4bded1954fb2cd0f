// Attention and its derivative as plain float64 loops. The layouts are AttentionSpec's.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/exact.h"
#include "torchtitan_cpp/graph/kernel_spec.h"

namespace titan::testing {

struct AttentionInputs {
  std::vector<double> q, k, v;
  std::vector<double> d_out;        // backward only
  std::vector<int64_t> first_keys;  // empty without documents
};

// {out}, or {d_q, d_k, d_v}.
std::vector<ExactArray> attention_reference(const AttentionSpec& spec, const AttentionInputs& inputs);

}  // namespace titan::testing
