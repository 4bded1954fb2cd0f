#include "torchtitan_cpp/doctor/doctor.h"

#include <gmock/gmock.h>

#include <chrono>
#include <cmath>
#include <thread>

#include "tests/doctor/faulty_device.h"
#include "tests/mpi_support/world.h"
#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/cuda/cuda_device.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/doctor/check_operations.h"
#include "torchtitan_cpp/doctor/rates.h"

namespace titan::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::StartsWith;

void stall() { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }

std::unique_ptr<Device> open_backend([[maybe_unused]] const std::string& name) {
  const DeviceOptions options{.local_size = world().local_size()};
#ifdef HAS_STAND_INS
  if (name == "stand_ins") return cuda::create_device(0, options);
#endif
  return cpu::create_device(options);
}

class Doctor : public ::testing::TestWithParam<std::string> {
 protected:
  void check_matmuls() {
    const MatmulSpec plain{.m = 24, .n = 40, .k = 24};
    MatmulSpec transposed = plain;
    transposed.transpose_a = true;
    report_operations(device_, world(), {{"plain", plain}, {"transposed", transposed}},
                      {.cache_dir = KERNEL_CACHE}, findings_);
  }

  FaultyDevice device_{open_backend(GetParam())};
  Findings findings_{nullptr};
};

TEST_P(Doctor, FindsNoFaultInASoundDevice) {
  check_matmuls();
  Connection connection(device_, world());
  report_collectives(connection, findings_);
  EXPECT_THAT(findings_.faults(), IsEmpty());
}

TEST_P(Doctor, NamesAWrongOperationAndItsRank) {
  if (world().rank() == 1)
    device_.on_prepare = [](KernelSpec& spec) { std::get<MatmulSpec>(spec).transpose_a = false; };
  check_matmuls();
  EXPECT_THAT(findings_.faults(), ElementsAre(StartsWith("on rank 1: transposed: output 0 at [0,0] is ")));
}

TEST_P(Doctor, CarriesOnAfterAnOperationThatThrows) {
  device_.on_launch = [] { fail("no launch"); };
  check_matmuls();
  EXPECT_THAT(findings_.faults(),
              ElementsAre("on ranks 0-2: plain: no launch", "on ranks 0-2: transposed: no launch"));
}

TEST_P(Doctor, NamesAWrongCollective) {
  device_.on_collective = [](const CollectiveSpec& spec, std::vector<void*>& args) {
    // The short segment is read from the long one's input, one element on.
    if (world().rank() == 2 && spec.reduction == Reduction::kSum && spec.kind == CollectiveKind::kAllReduce &&
        spec.segments[0].dtype == DType::kFloat32) {
      args[0] = static_cast<float*>(args[1]) + 1;
    }
  };
  Connection connection(device_, world());
  report_collectives(connection, findings_);
  EXPECT_THAT(findings_.faults(), ElementsAre(StartsWith("on ranks 0-2: all_reduce_f32: output 0 at ")));
}

TEST_P(Doctor, NamesARankThatMultipliesSlowly) {
  if (world().rank() == 2) device_.on_launch = stall;
  report_matmul_rates(device_, world(), findings_);
  EXPECT_THAT(findings_.warnings(), Contains(StartsWith("rank 2 is slow: it multiplies")));
}

TEST_P(Doctor, NamesARankWithASlowLink) {
  device_.on_collective = [](const CollectiveSpec& spec, std::vector<void*>& /*args*/) {
    if (world().rank() == 0 && spec.kind == CollectiveKind::kExchange) stall();
  };
  Connection connection(device_, world());
  report_collective_rates(connection, findings_);
  EXPECT_THAT(findings_.warnings(), Contains(StartsWith("rank 0 is slow: it exchanges")));
}

INSTANTIATE_TEST_SUITE_P(Cpu, Doctor, ::testing::Values("cpu"));
#ifdef HAS_STAND_INS
INSTANTIATE_TEST_SUITE_P(Cuda, Doctor, ::testing::Values("stand_ins"));
#endif

TEST(SlowRanks, AreThoseFarBelowTheMedian) {
  EXPECT_THAT(slow_ranks({700, 690, 400, 710, 100}, 0.75), ElementsAre(2, 4));
  EXPECT_THAT(slow_ranks({400, 700}, 0.75), ElementsAre(0));
  EXPECT_THAT(slow_ranks({600, 610, 2000}, 0.75), IsEmpty());
  EXPECT_THAT(slow_ranks({1}, 0.75), IsEmpty());
}

TEST(Ranks, AreDescribedInRuns) {
  EXPECT_EQ(describe_ranks({3}), "rank 3");
  EXPECT_EQ(describe_ranks({0, 1, 2, 5, 7, 8}), "ranks 0-2, 5, 7-8");
}

TEST(Comparison, AllowsOneStepOfBFloat16AndNoNan) {
  const auto differs = [](float value, double tolerance) {
    HostMatrix expected({1, 1, DType::kBFloat16});
    HostMatrix actual = expected;
    expected.set(0, 1);
    actual.set(0, value);
    return first_difference(actual, expected, tolerance).has_value();
  };
  const double tolerance = tolerance_of(MatmulSpec{});
  EXPECT_FALSE(differs(1 + 0x1p-7F, tolerance));
  EXPECT_TRUE(differs(1 + 0x1p-6F, tolerance));
  EXPECT_TRUE(differs(1 + 0x1p-7F, 0));
  EXPECT_TRUE(differs(NAN, 1));
}

TEST(Comparison, RejectsTf32InPlaceOfFloat32) {
  const MatmulSpec spec{.m = 96, .n = 160, .k = 64};
  const auto cpu = open_backend("cpu");
  KernelArguments arguments = random_arguments(spec, 1);
  const HostMatrix exact = run_kernel(*cpu, spec, arguments).at(0);
  for (HostMatrix& input : arguments.inputs) {
    for (int64_t i = 0; i < input.shape.elements(); ++i) {
      int exponent = 0;
      const float fraction = std::frexp(input.get(i), &exponent);
      input.set(i, std::ldexp(std::round(fraction * 0x1p11F), exponent - 11));
    }
  }
  EXPECT_TRUE(first_difference(run_kernel(*cpu, spec, arguments).at(0), exact, tolerance_of(spec)));
}

}  // namespace
}  // namespace titan::testing
