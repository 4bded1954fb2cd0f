#include "float8/float8_scales.h"

#include <gtest/gtest.h>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/runtime/executor.h"

namespace titan {
namespace {

TEST(DelayedScaling, FollowsTheLargestAmaxOfTheLastSixteenSteps) {
  StateLayout state;
  const Float8Scales scales({.delayed = {true, true, false}}, {"w1"}, 2, state);
  const Float8Weight weight{"w1", state.add("master", {}), state.add("bytes", {1, 1, DType::kFloat8E4M3})};
  const Array halted = state.add("halted", {});
  Catalog catalog({1, 1, 1, 1, 1, 1, 1, 1});
  const auto program = [&](const std::function<void(ProgramBuilder&)>& emit) {
    ProgramBuilder builder("test", catalog, false);
    emit(builder);
    return std::move(builder).finish();
  };
  const Program start = program([&](ProgramBuilder& b) {
    scales.emit_weight_amaxes(b, {{weight}}, true);
    scales.emit_refresh(b, {{weight}}, {.first_step = true});
  });
  const Program collect = program([&](ProgramBuilder& b) { scales.emit_collect(b); });
  const Program update = program([&](ProgramBuilder& b) {
    scales.emit_sync_amax_history(b, halted);
    scales.emit_refresh(b, {{weight}}, {});
  });
  const auto device = cpu::create_device({});
  Executor executor(*device, catalog, {});
  executor.allocate({state.bytes(), 1 << 16});
  executor.write({Region::kState, 0, state.bytes()}, std::vector<std::byte>(state.bytes()));
  const auto set = [&](const Array& array, float value) {
    executor.write(array.region, std::as_bytes(std::span(&value, 1)));
  };
  const auto get = [&](const std::string& name) {
    float value = 0;
    executor.read(scales.scale(name).region, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  };

  // The range jumps at step 3, in the second microbatch of the first round, and falls back for good.
  const auto range_at = [](int step) { return step == 3 ? 56.0F : 7.0F; };
  set(weight.master, -range_at(1));
  executor.run(start);
  EXPECT_EQ(get(inverse_scale_name("w1")), 7.0F / 448);
  for (int step = 1; step <= 22; ++step) {
    for (const int round : {0, 1}) {
      set(scales.observation("w1.input", 0), 1);
      set(scales.observation("w1.input", 1), round == 0 ? range_at(step) : 2);
      executor.run(collect);
    }
    set(weight.master, -range_at(step + 1));
    executor.run(update);
    const float expected = step >= 3 && step < 3 + 16 ? 56 : 7;
    EXPECT_EQ(get("w1.input"), expected) << "after step " << step;
    EXPECT_EQ(get(inverse_scale_name("w1")), expected / 448) << "after step " << step;
  }
}

}  // namespace
}  // namespace titan
