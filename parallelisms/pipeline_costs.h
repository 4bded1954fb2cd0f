// How long the parts of a model take, estimated from their matrix products.
#pragma once

#include <vector>

#include "parallelisms/pipeline_schedule.h"
#include "torchtitan_cpp/models/llama_args.h"

namespace titan {

// By the position of a unit: the embedding, the blocks, the head.
std::vector<StageCost> estimate_unit_costs(const JobConfig& config, const LlamaArgs& model);

// By stage. `stage_starts` is as in Pipeline.
std::vector<StageCost> sum_by_stage(const std::vector<StageCost>& units,
                                    const std::vector<int>& stage_starts);

}  // namespace titan
