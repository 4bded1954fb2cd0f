#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include "tests/cuda/cuda_fixture.h"
#include "torchtitan_cpp/backends/cuda/module.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/device/gpu_peaks.h"

namespace titan::testing {
namespace {

using stand_in::counters;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using Nccl = CudaTest;

TEST_F(Nccl, DoesNotAddInTheSwitchWhenDeterministic) {
  unsetenv("NCCL_NVLS_ENABLE");
  open();
  EXPECT_EQ(std::getenv("NCCL_NVLS_ENABLE"), nullptr);
  open({.deterministic = true});
  EXPECT_STREQ(std::getenv("NCCL_NVLS_ENABLE"), "0");
}

// Two streams, and a kernel that adds a number to a total.
class Streams : public CudaTest {
 protected:
  Streams() {
    addend.upload(*main, {3});
    id.upload(*main, {0});
    total.upload(*main, {0});
    main->synchronize();
  }

  void add(Stream& stream) {
    kernel->launch(stream, std::array{addend.pointer(), id.pointer(), total.pointer()}, workspace->data());
  }

  void order(Stream& first, Stream& second) {
    first.record(*event);
    second.wait(*event);
  }

  std::unique_ptr<Device> device = open();
  std::unique_ptr<Stream> main = device->create_stream(StreamRole::kCompute);
  std::unique_ptr<Stream> side = device->create_stream(StreamRole::kCommunication);
  std::unique_ptr<Event> event = device->create_event();
  std::unique_ptr<Kernel> kernel = prepare(*device, ScatterAddSpec{{1, 1}, 1, true});
  std::unique_ptr<Memory> workspace = device->allocate(kernel->workspace_bytes());
  Mirrored<float> addend{*device, 1};
  Mirrored<int32_t> id{*device, 1};
  Mirrored<float> total{*device, 1};
};

TEST_F(Streams, AGraphRunsOnlyWhenLaunchedAndReadsCurrentValues) {
  const auto replay = device->capture(*main, [&] {
    add(*main);
    order(*main, *side);
    add(*side);
    order(*side, *main);
  });
  EXPECT_THAT(total.download(*main), ElementsAre(0));
  replay->launch(*main);
  EXPECT_THAT(total.download(*main), ElementsAre(6));
  addend.upload(*main, {10});
  replay->launch(*main);
  replay->launch(*main);
  EXPECT_THAT(total.download(*main), ElementsAre(46));
}

TEST_F(Streams, AFailedCaptureLeavesTheStreamUsable) {
  EXPECT_THROW(device->capture(*main, [] { fail("on purpose"); }), Error);
  add(*main);
  EXPECT_THAT(total.download(*main), ElementsAre(3));
}

TEST_F(Streams, TheStandInsEnforceTheRulesOfCapture) {
  EXPECT_DEATH(device->capture(*main, [&] { main->synchronize(); }), "during a capture");
  EXPECT_DEATH(device->capture(*main, [&] { device->allocate(4); }), "during a capture");
  const auto fork = [&] {
    order(*main, *side);
    add(*side);
  };
  EXPECT_DEATH(device->capture(*main, fork), "has not rejoined");
  side->record(*event);
  EXPECT_DEATH(device->capture(*main, [&] { main->wait(*event); }), "from outside the capture");
}

TEST_F(Streams, TheStandInsKeepHostAndDeviceApart) {
  float pageable = 0;
  EXPECT_DEATH(*static_cast<volatile float*>(total.pointer()) = 1, "");
  EXPECT_DEATH(main->copy_to_host(&pageable, total.pointer(), 4), "pinned");
  EXPECT_DEATH(kernel->launch(*main, std::array<void*, 3>{&pageable, id.pointer(), total.pointer()},
                              workspace->data()),
               "not device memory");
  EXPECT_THAT(Mirrored<float>(*device, 1).download(*main), ElementsAre(::testing::IsNan()));
}

using CudaDevice = CudaTest;

TEST_F(CudaDevice, NoLaunchWaitsAllocatesOrPlans) {
  const auto device = open();
  const auto stream = device->create_stream(StreamRole::kCompute);
  for (const auto& [name, spec] : operation_cases()) {
    const auto kernel = prepare(*device, spec);
    const auto [inputs, outputs] = signature_of(spec);
    std::vector<std::unique_ptr<Memory>> memory;
    std::vector<void*> args;
    for (const auto& shapes : {inputs, outputs}) {
      for (const Matrix& shape : shapes)
        args.push_back(memory.emplace_back(device->allocate(shape.bytes()))->data());
    }
    const auto workspace = device->allocate(kernel->workspace_bytes());
    device->capture(*stream, [&] {
      const stand_in::Counters before = counters();
      kernel->launch(*stream, args, workspace->data());
      EXPECT_GT(counters().launches, before.launches) << name;
      EXPECT_EQ(counters().waits + counters().allocations + counters().plans,
                before.waits + before.allocations + before.plans)
          << name;
    });
  }
}

TEST_F(CudaDevice, CachesAndDumpsItsSource) {
  const std::string folder = std::string(KERNEL_CACHE) + "_fresh";
  std::filesystem::remove_all(folder);
  // The name is also one of CUDA's functions.
  const std::vector<KernelRequest> requests = {{operation_cases().back().spec, "norm"},
                                               {operation_cases().rbegin()[1].spec, "norm"}};
  CompileReport cold;
  CompileReport warm;
  open()->prepare(requests, {.cache_dir = folder}, cold);
  open()->prepare(requests, {.cache_dir = folder, .dump_dir = folder + "/dump"}, warm);
  EXPECT_EQ(cold.generated_kernels, 2);
  EXPECT_EQ(cold.cache_hits, 0);
  EXPECT_EQ(warm.cache_hits, cold.cache_misses);
  EXPECT_EQ(warm.cache_misses, 0);
  EXPECT_THAT(read_file(folder + "/dump/norm.cu"), HasSubstr("__global__"));
  EXPECT_NE(read_file(folder + "/dump/norm.cu"), read_file(folder + "/dump/norm-2.cu"));
  std::filesystem::remove_all(folder);
}

TEST_F(CudaDevice, ReportsWhatTheCompilerSaid) {
  EXPECT_THAT([] { cuda::compile({"broken", "__global__ void f() { misspelt(); }"}, 90); },
              ThrowsMessage<Error>(HasSubstr("misspelt")));
}

TEST_F(CudaDevice, RefusesAnOldGpuAndTooMuchMemory) {
  EXPECT_THAT([] { open()->allocate(int64_t{1} << 40); }, ThrowsMessage<Refusal>(HasSubstr("no room")));
  stand_in::settings().capability = 75;
  EXPECT_THAT([] { open(); }, ThrowsMessage<Refusal>(HasSubstr("8.0 or later")));
}

TEST_F(CudaDevice, KnowsThePeakOfKnownGpusOnly) {
  EXPECT_EQ(peak_flops_of("NVIDIA H100 80GB HBM3"), 989e12);
  EXPECT_EQ(peak_flops_of("NVIDIA H100 PCIe"), 756e12);
  EXPECT_EQ(peak_flops_of("NVIDIA A100-SXM4-80GB MIG 3g.40gb"), 0);
  EXPECT_EQ(peak_flops_of("NVIDIA RTX A1000"), 0);
  EXPECT_EQ(open()->info().peak_flops, 0);
}

}  // namespace
}  // namespace titan::testing
