// A run's starting weights. Each rank makes or reads only its own shards.
#pragma once

#include <string>

#include "torchtitan_cpp/checkpoint/saved_weights.h"
#include "torchtitan_cpp/train/engine.h"

namespace titan {

WeightSource random_weights(int64_t seed);

// Those of `folder`, or without one random ones, and the adapters of lora.adapter_path, or new ones.
WeightSource starting_weights(const JobConfig& config, const ModelArgs& args, const std::string& folder);

// In the types of the `arrays`.
void write_weights(Executor& executor, const std::vector<ParameterShard>& shards,
                   const std::vector<ShardArrays>& arrays, const WeightSource& source, int threads = 1,
                   bool only_frozen = false);
void write_weights(Engine& engine, const WeightSource& source, int threads = 1, bool only_frozen = false);

// For one of the ranks that share a host.
int loading_threads(const ProcessGroup& world);

}  // namespace titan
