#include "parallelisms/pipeline_llama.h"

namespace titan {

std::string find_pipeline_fault(const JobConfig& /*config*/, const LlamaArgs& /*model*/, int degree) {
  return degree > 1 ? "parallelism.pipeline_parallel_degree must be 1" : "";
}

int count_microbatches(const JobConfig& /*config*/, int /*degree*/) { return 1; }

Pipeline pipeline_llama(Model& model, const DeviceMesh& /*mesh*/, const ParallelDims& /*parallel_dims*/,
                        const JobConfig& /*job_config*/) {
  return {.stage_starts = {0, static_cast<int>(model.units.size())}};
}

}  // namespace titan
