// Activation checkpointing: the backward pass computes forward values again instead of keeping them.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {

enum class Recomputation : uint8_t {
  kNone,
  kFull,  // keeps only the unit's input
  // Keeps what is dear to repeat: attention, every other matmul, reduce-scatters, and float8's amaxes and
  // scales.
  kPerOp,
};

// JobConfig::MemoryUse::recomputation when every block is recomputed in full.
constexpr int64_t most_recomputation(int64_t layers) { return 2 * layers; }

Recomputation recomputation_for(const JobConfig& config, int64_t layers, int64_t layer);

// The linears of a block that kPerOp repeats whatever their turn: those that the options name, and those with
// a weight of the same shape. Refuses a name that matches no linear of the model.
std::set<std::string> always_recomputed(const JobConfig::ActivationCheckpoint& options, const Model& model,
                                        const Unit& block);

// The copies are the same kernels on the same inputs, so the gradients keep their bits.
void apply_recomputation(Graph& graph, Recomputation mode, const std::set<std::string>& always = {});

}  // namespace titan
