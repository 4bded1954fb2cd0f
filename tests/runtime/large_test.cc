#include <gtest/gtest.h>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/runtime/executor.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {
namespace {

TEST(LargeArrays, KernelsReachPastTwoToTheThirtyFirstElement) {
  StateLayout state;
  const Array large = state.add("large", {16385, 131072, DType::kFloat8E4M3});
  const Array amaxes = state.add("amaxes", {1, 2});
  const Array last_id = state.add("last_id", {1, 1, DType::kInt32});
  Catalog catalog({});
  ProgramBuilder builder("large", catalog, true);
  const auto amax = [](RowBuilder& b) { b.reduce_all(abs(b.input(0)), Reduction::kMax); };
  const Array last_row = builder.temporary(large.rows(0, 1).shape);
  builder.zero(large);
  builder.rows("plant", {last_id}, {large.element(large.shape.elements() - 1)},
               [](RowBuilder& b) { b.store(b.input(0) / 1024, DType::kFloat8E4M3); });
  builder.rows("amax", {large}, {amaxes.element(0)}, amax);
  builder.add(catalog.add(KernelSpec(GatherSpec{large.shape, 1}), "gather", false),
              {large.region, last_id.region, last_row.region});
  builder.rows("amax", {last_row}, {amaxes.element(1)}, amax);
  const Program program = std::move(builder).finish();

  const auto device = cpu::create_device({});
  Executor executor(*device, catalog, {});
  executor.allocate({state.bytes(), program.scratch_bytes});
  const int32_t id = 16384;
  executor.write(last_id.region, std::as_bytes(std::span(&id, 1)));
  executor.run(program);
  std::array<float, 2> found{};
  executor.read(amaxes.region, std::as_writable_bytes(std::span(found)));
  EXPECT_EQ(found, (std::array{16.0F, 16.0F}));
}

}  // namespace
}  // namespace titan
