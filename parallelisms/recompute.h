// Activation checkpointing: the backward pass computes forward values again instead of keeping them.
#pragma once

#include <cstdint>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/graph/graph.h"

namespace titan {

enum class Recomputation : uint8_t {
  kNone,
  kFull,  // keeps only the unit's input
  // Keeps what is dear to repeat: attention, every other matmul, reduce-scatters, and float8's amaxes and
  // scales.
  kPerOp,
};

Recomputation recomputation_for(const JobConfig::ActivationCheckpoint& options, int64_t layer);

// The copies are the same kernels on the same inputs, so the gradients keep their bits.
void apply_recomputation(Graph& graph, Recomputation mode);

}  // namespace titan
