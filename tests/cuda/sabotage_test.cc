// Shows that the stand-ins bite. The linker's --wrap puts a saboteur between the backend and them, and each
// test runs one check without its fault and with it.
#include <cublasLt.h>
#include <gmock/gmock.h>
#include <nvrtc.h>

#include <filesystem>

#include "tests/cuda/cuda_fixture.h"
#include "torchtitan_cpp/backends/cuda/module.h"
#include "torchtitan_cpp/base/error.h"

namespace {

struct Faults {
  bool dropped_event = false;
  bool swapped_leading_dimension = false;
  bool missing_barrier = false;
  const void* other_scale = nullptr;
} faults;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

decltype(cudaStreamWaitEvent) __real_cudaStreamWaitEvent;
cudaError_t __wrap_cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return faults.dropped_event ? cudaSuccess : __real_cudaStreamWaitEvent(stream, event, flags);
}

decltype(cublasLtMatrixLayoutCreate) __real_cublasLtMatrixLayoutCreate;
cublasStatus_t __wrap_cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t ld) {
  return __real_cublasLtMatrixLayoutCreate(
      layout, type, rows, cols, faults.swapped_leading_dimension ? static_cast<int64_t>(cols) : ld);
}

decltype(cublasLtMatmulDescSetAttribute) __real_cublasLtMatmulDescSetAttribute;
cublasStatus_t __wrap_cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                                     cublasLtMatmulDescAttributes_t key, const void* value,
                                                     size_t width) {
  if (faults.other_scale != nullptr && key == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) {
    value = static_cast<const void*>(&faults.other_scale);
  }
  return __real_cublasLtMatmulDescSetAttribute(operation, key, value, width);
}

decltype(nvrtcCreateProgram) __real_nvrtcCreateProgram;
nvrtcResult __wrap_nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char* name, int count,
                                      const char* const* headers, const char* const* names) {
  constexpr std::string_view kBarrier = "__syncthreads();";
  std::string source = text;
  if (faults.missing_barrier) source.erase(source.find(kBarrier), kBarrier.size());
  return __real_nvrtcCreateProgram(program, source.c_str(), name, count, headers, names);
}
}
// NOLINTEND(readability-identifier-naming)

namespace titan::testing {
namespace {

using enum DType;

class Sabotage : public CudaTest {
 protected:
  void TearDown() override {
    faults = {};
    CudaTest::TearDown();
  }
};

TEST_F(Sabotage, ADroppedEventIsCaught) {
  const auto device = open();
  const auto producer = device->create_stream(StreamRole::kCommunication);
  const auto consumer = device->create_stream(StreamRole::kCompute);
  const auto event = device->create_event();
  const auto stale_reads = [&] {
    int stale = 0;
    for (int seed = 0; seed < 16; ++seed) {
      stand_in::reseed(seed);
      Mirrored<int32_t> value(*device, 1);
      value.upload(*producer, {seed});
      producer->record(*event);
      consumer->wait(*event);
      stale += value.download(*consumer).at(0) != seed ? 1 : 0;
    }
    return stale;
  };
  EXPECT_EQ(stale_reads(), 0);
  faults.dropped_event = true;
  EXPECT_GT(stale_reads(), 0);
}

TEST_F(Sabotage, AnInvertedScaleIsCaught) {
  const auto device = open();
  const MatmulSpec spec{
      24, 32, 48, kFloat8E4M3, kFloat8E4M3, kFloat32, false, true, MatmulScaling::kTensorwise};
  const KernelArguments arguments = random_arguments(spec, 1);
  const float scale = arguments.inputs[3].get(0);
  Mirrored<float> substitute(*device, 1);
  faults.other_scale = substitute.pointer();
  const auto matches_with = [&](float value) {
    substitute.upload(*device->create_stream(StreamRole::kCompute), {value});
    return matches_reference(*device, spec, arguments, cached());
  };
  EXPECT_TRUE(matches_with(scale));
  EXPECT_FALSE(matches_with(1 / scale));
}

TEST_F(Sabotage, ASwappedLeadingDimensionIsCaught) {
  // Here the wrong ones are long enough to be valid.
  const MatmulSpec valid{9, 7, 8};
  EXPECT_TRUE(matches_reference(*open(), valid, cached()));
  faults.swapped_leading_dimension = true;
  EXPECT_FALSE(matches_reference(*open(), valid, cached()));
  EXPECT_DEATH(matches_reference(*open(), MatmulSpec{7, 9, 8}, cached()), "leading dimension");
}

TEST_F(Sabotage, AMissingBarrierIsCaught) {
  const AttentionSpec spec{1, 40, 40, 2, 1, 8};
  EXPECT_TRUE(matches_reference(*open(), spec, cached()));
  faults.missing_barrier = true;
  const std::string folder = std::string(KERNEL_CACHE) + "_sabotaged";
  EXPECT_FALSE(matches_reference(*open(), spec, {.run = {.compile = {.cache_dir = folder}}}));
  std::filesystem::remove_all(folder);
}

TEST_F(Sabotage, ARegisterSpillIsCaught) {
  // 1,024 threads leave each 64 registers.
  constexpr const char* kHungry = R"(
    extern "C" __global__ void __launch_bounds__(1024) hungry(volatile float* data) {
      float held[100];
      _Pragma("unroll") for (int i = 0; i < 100; ++i) held[i] = data[i];
      _Pragma("unroll") for (int i = 0; i < 100; ++i) data[i] = held[99 - i];
    })";
  EXPECT_THAT([&] { cuda::compile({"hungry", kHungry}, 90); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("spill")));
}

}  // namespace
}  // namespace titan::testing
