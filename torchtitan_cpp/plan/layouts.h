// The ways to run one experiment on a cluster.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallelisms/parallel_dims.h"

namespace titan {

struct RecomputeChoice {
  std::string_view mode;    // activation_checkpoint.mode
  std::string_view option;  // and its selective_ac_option

  auto operator<=>(const RecomputeChoice&) const = default;
};

// None of these changes the loss curve beyond rounding.
struct Layout {
  ParallelDims dims;
  int64_t batch_size = 1;
  int64_t microbatch_size = 1;  // without a pipeline, the batch size
  std::string_view schedule;
  int64_t layers_per_stage = 0;  // 0: the schedule's usual number of stages
  RecomputeChoice recompute;
  std::string_view dispatch = "auto";  // parallelism.expert_dispatch
};

// `config` with the layout in place of its own.
JobConfig with_layout(JobConfig config, const Layout& layout);

// The layouts worth considering, all valid. `config` has a training.global_batch_size.
std::vector<Layout> list_layouts(const JobConfig& config, const ModelArgs& model, int ranks);

// The flags that, after those which gave `from`, give `to`.
std::vector<std::string> flags_between(JobConfig from, JobConfig to);

}  // namespace titan
