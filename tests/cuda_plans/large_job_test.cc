// A job too large to run on the stand-ins, prepared as far as it can be without memory.
#include "tests/cuda/cuda_fixture.h"
#include "torchtitan_cpp/train/job_plan.h"

namespace titan::testing {
namespace {

class LargeJob : public CudaTest, public ::testing::WithParamInterface<const char*> {};

// Qwen3 gets a window too.
INSTANTIATE_TEST_SUITE_P(Families, LargeJob, ::testing::Values("llama3", "qwen3", "qwen3_moe"));

// Preparing fails if the real NVRTC spills a register, and warns of any slow path.
TEST_P(LargeJob, TheCompiledFloat8JobOnEightHoppersHasNoSpillAndNoSlowPath) {
  stand_in::settings().real_cudnn_plans = true;
  JobConfig config = load_job_config(
      std::vector<std::string>{std::string("--model.name=") + GetParam(), "--model.flavor=8B",
                               "--training.seq_len=8192", "--training.batch_size=1", "--training.compile",
                               "--float8.enable_float8_linear", "--training.global_batch_size=128"});
  if (config.model.name == "qwen3") config.model.sliding_window = 4096;
  if (config.model.name == "qwen3_moe") {
    config.model.flavor = "30B-A3B";
    config.parallelism.expert_parallel_degree = 8;
  }
  config.memory_use = {.keep_weights = true, .keep_transposes = true};
  const auto device = open();
  const JobPlan plan(config, resolve_model_args(config, config.model.name == "llama3" ? 128256 : 151936),
                     device->info(), 0, 8);
  std::vector<KernelRequest> requests;
  for (const CatalogEntry& entry : plan.catalog().entries()) {
    if (const auto* spec = std::get_if<KernelSpec>(&entry.work)) requests.push_back({*spec, entry.name});
  }

  configure_log(0, false);
  ::testing::internal::CaptureStderr();
  CompileReport report;
  const auto kernels = device->prepare(requests, {.cache_dir = KERNEL_CACHE}, report);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_GT(report.generated_kernels, 0);
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (!std::holds_alternative<MatmulSpec>(requests[i].spec)) continue;
    EXPECT_LT(kernels[i]->workspace_bytes(), 1 << 20) << describe(requests[i].spec) << " is staged";
  }
}

}  // namespace
}  // namespace titan::testing
