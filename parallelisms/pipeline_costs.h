// How long the parts of a model take, estimated from the matrix products in their graphs.
#pragma once

#include <vector>

#include "parallelisms/pipeline_schedule.h"
#include "torchtitan_cpp/models/model_args.h"

namespace titan {

inline constexpr int64_t kBlockForwardTicks = 1000;  // of the first block

// A rough figure for a transfer between hosts. It matters that there is one: among equal stages, a rank then
// runs a little behind the rank that feeds it, and so receives its next input during an action instead of
// after it.
inline constexpr int64_t kTransferTicks = kBlockForwardTicks / 4;

// By the position of a unit: the embedding, the blocks, the head.
std::vector<StageCost> estimate_unit_costs(const JobConfig& config, const ModelArgs& model);

// By stage. `stage_starts` is as in Pipeline.
std::vector<StageCost> sum_by_stage(const std::vector<StageCost>& units,
                                    const std::vector<int>& stage_starts);

}  // namespace titan
