// Llama 2 and 3.
#pragma once

#include "torchtitan_cpp/models/model.h"

namespace titan {

enum class HeadOutput : uint8_t {
  kLoss,
  kMaskedLoss,  // leaves out the tokens with a negative label; forward only
  kLogits,      // in float32; forward only
};

Model build_llama(const LlamaArgs& args, const Microbatch& microbatch, HeadOutput head = HeadOutput::kLoss);

// Of a training step, as torchtitan counts them for MFU: attention without its mask, and no recomputation.
double flops_per_token(const LlamaArgs& args, int64_t seq_len);

}  // namespace titan
