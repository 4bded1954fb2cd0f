#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "tests/cpu/cpu_fixture.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan::testing {
namespace {

RowProgram plus(float addend) {
  RowBuilder b({Matrix{1, 1}});
  b.store(b.input(0) + addend, DType::kFloat32);
  return b.finish();
}

TEST(CpuDevice, PreparesMixedRequestsInOrderAndCopiesTheirArguments) {
  const auto device = cpu_with_threads(1);
  const std::vector<KernelRequest> requests = {
      {ZeroSpec{}, "zero"}, {plus(3), "plus_three"}, {MatmulSpec{1, 1, 1}, "square"}, {plus(5), "plus_five"}};
  CompileReport report;
  const auto kernels = device->prepare(requests, {}, report);
  int64_t workspace_bytes = 0;
  for (const auto& kernel : kernels) workspace_bytes = std::max(workspace_bytes, kernel->workspace_bytes());
  const auto workspace = device->allocate(workspace_bytes);
  std::array<float, 4> values = {-1, -1, -1, -1};
  const auto stream = device->create_stream(StreamRole::kCompute);
  const auto launch = [&](int kernel, const std::vector<int>& indices) {
    std::vector<void*> args;
    args.reserve(indices.size());
    for (const int index : indices) args.push_back(&values.at(index));
    kernels.at(kernel)->launch(*stream, args, workspace->data());
  };
  launch(0, {0});
  launch(1, {0, 1});
  launch(2, {1, 1, 2});
  launch(3, {2, 3});
  stream->synchronize();
  EXPECT_THAT(values, ::testing::ElementsAre(0, 3, 9, 14));
}

TEST(CpuDevice, RanksOnAHostShareItsMemory) {
  const int64_t alone = cpu::create_device({})->info().available_bytes;
  const int64_t shared = cpu::create_device({.local_size = 1000})->info().available_bytes;
  EXPECT_GT(shared, 0);
  EXPECT_LT(shared, alone / 100);
}

}  // namespace
}  // namespace titan::testing
