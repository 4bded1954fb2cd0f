#include "torchtitan_cpp/doctor/check_operations.h"

#include <algorithm>
#include <cmath>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// Sums in another order, or truncated as tensor cores do. TF32 in place of float32 does not pass.
constexpr double kFloat32Error = 0x1p-14;
// Hopper's float8 tensor cores keep about 14 bits of a partial sum.
constexpr double kFloat8MatmulError = 0x1p-8;
// cuDNN rounds the probabilities and their gradients to bfloat16 between the products.
constexpr double kBFloat16AttentionError = 0x1p-6;

constexpr double kBFloat16Step = 0x1p-7;

}  // namespace

double tolerance_of(const KernelSpec& spec) {
  if (std::holds_alternative<GatherSpec>(spec) || std::holds_alternative<ZeroSpec>(spec) ||
      std::holds_alternative<AssignSpec>(spec))
    return 0;
  const MatmulSpec* matmul = product_of(spec);
  if (matmul != nullptr && is_float8(matmul->a_dtype)) return kFloat8MatmulError;
  const auto* attention = std::get_if<AttentionSpec>(&spec);
  return attention != nullptr && attention->dtype == DType::kBFloat16 ? kBFloat16AttentionError
                                                                      : kFloat32Error;
}

std::optional<std::string> first_difference(const HostMatrix& actual, const HostMatrix& expected,
                                            double tolerance) {
  const Matrix& shape = expected.shape;
  double largest = 0;
  for (int64_t i = 0; i < shape.elements(); ++i)
    largest = std::max<double>(largest, std::abs(expected.get(i)));
  // Two nearly equal sums can round to neighbouring values.
  const double step = tolerance > 0 && shape.dtype == DType::kBFloat16 ? kBFloat16Step : 0;
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const double allowed = tolerance * largest + step * std::abs(expected.get(i));
    if (std::abs(actual.get(i) - expected.get(i)) <= allowed) continue;
    return fmt::format("[{},{}] is {}, and should be {} within {:.2g}", i / shape.cols, i % shape.cols,
                       actual.get(i), expected.get(i), allowed);
  }
  return std::nullopt;
}

std::optional<std::string> check_operation(Device& device, Device& cpu, const KernelSpec& spec,
                                           const CompileOptions& compile) {
  try {
    const KernelArguments arguments = random_arguments(spec, 1);
    const std::vector<HostMatrix> expected = run_operation(cpu, spec, arguments);
    // A CPU can differ from itself only by its generated code and by the alignment of its arguments.
    const RunOptions options{
        .jit = true, .compile = compile, .misalign = device.info().kind == DeviceKind::kCpu};
    const std::vector<HostMatrix> actual = run_operation(device, spec, arguments, options);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (const auto difference = first_difference(actual[i], expected[i], tolerance_of(spec)))
        return fmt::format("output {} at {}", i, *difference);
    }
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace titan
