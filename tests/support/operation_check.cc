#include "tests/support/operation_check.h"

#include <fmt/core.h>

#include <cmath>

#include "tests/support/reference.h"

namespace titan::testing {
namespace {

double tolerance_for(const KernelSpec& spec, const Tolerances& tolerances) {
  if (const auto* attention = std::get_if<AttentionSpec>(&spec)) {
    return attention->dtype == DType::kFloat32 ? tolerances.float32_attention : tolerances.bfloat16_attention;
  }
  const MatmulSpec* matmul = product_of(spec);
  return matmul != nullptr && is_float8(matmul->a_dtype) ? tolerances.float8_matmul : tolerances.float32;
}

// Rounding keeps order, so `actual` must lie between the rounded ends of the allowed interval.
bool is_close(float actual, DType dtype, const Exact& expected, double tolerance) {
  if (std::isnan(expected.value)) return std::isnan(actual);
  const double error = std::isinf(expected.value) ? 0 : tolerance * expected.magnitude;
  return actual >= round_to(dtype, static_cast<float>(expected.value - error)) &&
         actual <= round_to(dtype, static_cast<float>(expected.value + error));
}

}  // namespace

::testing::AssertionResult matches_reference(Device& device, const KernelSpec& spec,
                                             const KernelArguments& arguments, const CheckOptions& options) {
  const std::vector<HostMatrix> outputs = run_operation(device, spec, arguments, options.run);
  const std::vector<ExactArray> expected = reference_outputs(spec, arguments);
  const double tolerance = tolerance_for(spec, options.tolerances);
  for (size_t output = 0; output < outputs.size(); ++output) {
    const HostMatrix& actual = outputs[output];
    for (int64_t i = 0; i < actual.shape.elements(); ++i) {
      const Exact& exact = expected.at(output).at(i);
      if (is_close(actual.get(i), actual.shape.dtype, exact, tolerance)) continue;
      return ::testing::AssertionFailure()
             << fmt::format("{}: output {} has {} at [{},{}], and should have {} within {:.3g}",
                            describe(spec), output, actual.get(i), i / actual.shape.cols,
                            i % actual.shape.cols, exact.value, tolerance * exact.magnitude);
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult matches_reference(Device& device, const KernelSpec& spec,
                                             const CheckOptions& options) {
  return matches_reference(device, spec, random_arguments(spec, 1), options);
}

}  // namespace titan::testing
