#include "tests/support/row_checks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "tests/support/row_programs.h"
#include "tests/support/row_reference.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan::testing {
namespace {

using enum DType;
using enum Reduction;
using Limits = std::numeric_limits<float>;

// `allowed` gives the error allowed in an element. Without any, even the sign of a zero counts.
template <typename Allowed>
::testing::AssertionResult within(const std::vector<HostMatrix>& actual,
                                  const std::vector<HostMatrix>& expected, const Allowed& allowed) {
  if (!std::ranges::equal(actual, expected, {}, &HostMatrix::shape, &HostMatrix::shape)) {
    return ::testing::AssertionFailure() << "the shapes differ";
  }
  for (size_t k = 0; k < actual.size(); ++k) {
    if (actual[k] == expected[k]) continue;
    for (int64_t i = 0; i < actual[k].shape.elements(); ++i) {
      const float a = actual[k].get(i);
      const float e = expected[k].get(i);
      if (std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(e) || (std::isnan(a) && std::isnan(e)))
        continue;
      if (std::abs(double{a} - e) < allowed(k, e)) continue;
      return ::testing::AssertionFailure()
             << fmt::format("element {} of output {} is {}, not {}", i, k, a, e);
    }
  }
  return ::testing::AssertionSuccess();
}

// Repeats the values to fill a row of whole vectors.
HostMatrix row_of(const std::vector<float>& values) {
  HostMatrix row({1, (std::ssize(values) + 15) / 16 * 16});
  for (int64_t i = 0; i < row.shape.cols; ++i) row.set(i, values[i % values.size()]);
  return row;
}

KernelArguments with_input(const RowProgram& program, const HostMatrix& input) {
  KernelArguments arguments{.inputs = {input}};
  for (const RowOutput& output : program.outputs)
    arguments.outputs.push_back(poisoned(program.shape_of(output)));
  return arguments;
}

void expect_reference_bits(Device& device, const RowProgram& program, const KernelArguments& arguments,
                           const RunOptions& options) {
  EXPECT_TRUE(same_bits(run_kernel(device, program, arguments, options), row_reference(program, arguments)))
      << describe(program);
}

RowProgram three_sums(const Matrix& shape, bool with_row_reduction, int transposed_stores) {
  RowBuilder b({shape});
  const Expr x = b.input(0);
  b.reduce_all(x, kSum);
  b.reduce_rows(x, kSum);
  if (with_row_reduction) b.store(row_sum(x), kFloat32);
  for (int i = 0; i < transposed_stores; ++i) b.store_transposed(x * static_cast<float>(i), kFloat32);
  return b.finish();
}

}  // namespace

::testing::AssertionResult same_bits(const std::vector<HostMatrix>& actual,
                                     const std::vector<HostMatrix>& expected) {
  return within(actual, expected, [](size_t /*output*/, float /*expected*/) { return 0.0; });
}

void check_random_row_programs(Device& device, RunOptions options, uint32_t first_seed, uint32_t count) {
  for (uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const RowProgram program = random_row_program(seed, Arithmetic::kExact);
    options.misalign = seed % 4 == 0;
    expect_reference_bits(device, program, random_row_arguments(program, seed), options);
  }
}

void check_training_row_programs(Device& device, const RunOptions& options) {
  for (const auto& [name, spec] : training_row_programs({34, 120, 24, 328, 4504, kFloat32})) {
    const KernelArguments arguments = random_arguments(spec, 1);
    const std::vector<HostMatrix> expected = row_reference(std::get<RowProgram>(spec), arguments);
    std::vector<float> largest(expected.size());
    for (size_t k = 0; k < expected.size(); ++k) {
      for (int64_t i = 0; i < expected[k].shape.elements(); ++i)
        largest[k] = std::max(largest[k], std::abs(expected[k].get(i)));
    }
    EXPECT_TRUE(within(run_kernel(device, spec, arguments, options), expected,
                       [&](size_t output, float /*expected*/) { return 1e-6 * largest[output]; }))
        << name;
  }
}

void check_row_conversions(Device& device, const RunOptions& options) {
  // A float8 boundary is a bfloat16 value, and a bfloat16 boundary lies half way between two.
  std::vector<float> values;
  for (uint32_t high = 0; high < 1 << 16; ++high) {
    for (const uint32_t low : {0x0000, 0x0001, 0x7fff, 0x8000, 0x8001, 0xffff}) {
      values.push_back(std::bit_cast<float>(high << 16 | low));
    }
  }
  const HostMatrix floats = row_of(values);
  RowBuilder narrow({floats.shape});
  for (const DType dtype : {kBFloat16, kFloat8E4M3, kFloat8E5M2, kInt32}) {
    const Expr x = narrow.input(0);
    const Expr valid = dtype == kInt32 ? select(less(abs(x), 0x1p31F), x, 0) : x;
    narrow.store(valid, dtype);
    narrow.store(round_to(dtype, valid), kFloat32);
  }
  expect_reference_bits(device, narrow.finish(), with_input(narrow.finish(), floats), options);

  for (const DType dtype : {kBFloat16, kFloat8E4M3, kFloat8E5M2}) {
    HostMatrix codes({1, int64_t{1} << (8 * size_of(dtype)), dtype});
    for (int64_t code = 0; code < codes.shape.cols; ++code) {
      std::memcpy(&codes.bytes[code * size_of(dtype)], &code, size_of(dtype));
    }
    RowBuilder widen({codes.shape});
    widen.store(widen.input(0), kFloat32);
    expect_reference_bits(device, widen.finish(), with_input(widen.finish(), codes), options);
  }
}

void check_row_exp_and_log(Device& device, const RunOptions& options) {
  std::vector<float> values = {0.0F,
                               -0.0F,
                               1,
                               200,
                               -200,
                               Limits::infinity(),
                               -Limits::infinity(),
                               Limits::max(),
                               Limits::denorm_min()};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 40009) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int i = -110000; i < 110000; i += 3) values.push_back(static_cast<float>(i) / 1000);
  const HostMatrix x = row_of(values);
  RowBuilder b({x.shape});
  b.store(exp(b.input(0)), kFloat32);
  b.store(log(b.input(0)), kFloat32);
  const RowProgram program = b.finish();
  const KernelArguments arguments = with_input(program, x);
  const auto two_units = [](size_t /*output*/, float expected) {
    const float unit = std::nextafter(std::abs(expected), Limits::infinity()) - std::abs(expected);
    return expected == 0 ? 1.5 * unit : 2.5 * unit;
  };
  EXPECT_TRUE(
      within(run_kernel(device, program, arguments, options), row_reference(program, arguments), two_units));
}

void check_long_row_sums(Device& device, const RunOptions& options, int64_t elements) {
  for (const Matrix& shape : {Matrix{2, elements / 2}, Matrix{elements / 8, 8}}) {
    const RowProgram program = three_sums(shape, true, 0);
    HostMatrix x(shape);
    for (int64_t i = 0; i < shape.elements(); ++i) x.set(i, 0.1F);  // equal terms, so that errors pile up
    const KernelArguments arguments = with_input(program, x);
    EXPECT_TRUE(within(run_kernel(device, program, arguments, options), row_reference(program, arguments),
                       [](size_t /*output*/, float expected) { return 1e-6 * expected; }))
        << describe(shape);
  }
}

void check_tall_row_reductions(Device& device, RunOptions options) {
  for (const bool sums : {true, false}) {
    HostMatrix x(sums ? Matrix{1061, 2056} : Matrix{401, 4104});
    std::mt19937 engine(1);
    for (int64_t i = 0; i < x.shape.elements(); ++i) {
      x.set(i, sums ? static_cast<float>(engine() % 7) : -static_cast<float>(1 + engine() % 1000000));
    }
    RowBuilder b({x.shape});
    b.reduce_rows(b.input(0), sums ? kSum : kMax);
    b.reduce_all(b.input(0), sums ? kSum : kMax);
    if (sums) b.store(row_sum(b.input(0)), kFloat32);
    for (const bool misalign : {false, true}) {
      options.misalign = misalign;
      expect_reference_bits(device, b.finish(), with_input(b.finish(), x), options);
    }
  }
}

void check_row_sums_ignore_their_program(Device& device, RunOptions options) {
  for (const Matrix& shape : {Matrix{1100, 264}, Matrix{18, 8200}}) {
    SCOPED_TRACE(describe(shape));
    const HostMatrix x = random_arguments(three_sums(shape, false, 0), 1).inputs[0];
    const auto run = [&](bool with_row_reduction, int transposed_stores, bool misalign) {
      const RowProgram program = three_sums(shape, with_row_reduction, transposed_stores);
      options.misalign = misalign;
      return run_kernel(device, program, with_input(program, x), options);
    };
    const std::vector<HostMatrix> alone = run(false, 0, false);
    const std::vector<HostMatrix> by_row = run(true, 0, false);
    const std::vector<HostMatrix> transposed = run(false, 3, false);
    EXPECT_TRUE(same_bits({by_row[0], by_row[1]}, alone));
    EXPECT_TRUE(same_bits({transposed[0], transposed[1]}, alone));
    EXPECT_TRUE(same_bits(run(true, 0, true), by_row));
    const RowProgram with_transposes = three_sums(shape, false, 3);
    EXPECT_TRUE(
        same_bits({transposed[4]}, {row_reference(with_transposes, with_input(with_transposes, x))[4]}));
  }
}

void check_row_outputs_in_place(Device& device, const RunOptions& options) {
  for (const Matrix& shape : {Matrix{1, 1}, Matrix{300, 1}, Matrix{1, 1001}, Matrix{37, 1048}}) {
    // Each input is overwritten with what the other one held.
    RowBuilder b({shape, shape});
    b.store(b.input(1) + 1, kFloat32);
    b.store(b.input(0) * 2, kFloat32);
    const RowProgram program = b.finish();
    const KernelArguments arguments = random_arguments(program, 1);
    CompileReport report;
    const std::array requests = {KernelRequest{program, "in_place", options.jit}};
    const auto kernel = std::move(device.prepare(requests, options.compile, report).at(0));

    const auto workspace = device.allocate(std::max<int64_t>(kernel->workspace_bytes(), 1));
    const std::array memory = {device.allocate(shape.bytes()), device.allocate(shape.bytes())};
    const std::array host = {device.allocate_host(shape.bytes()), device.allocate_host(shape.bytes())};
    const auto stream = device.create_stream(StreamRole::kCompute);
    for (size_t i = 0; i < 2; ++i) {
      std::ranges::copy(arguments.inputs[i].bytes, host.at(i)->data());
      stream->copy_to_device(memory.at(i)->data(), host.at(i)->data(), shape.bytes());
    }
    const std::array<void*, 4> args = {memory[0]->data(), memory[1]->data(), memory[0]->data(),
                                       memory[1]->data()};
    kernel->launch(*stream, args, workspace->data());
    for (size_t i = 0; i < 2; ++i)
      stream->copy_to_host(host.at(i)->data(), memory.at(i)->data(), shape.bytes());
    stream->synchronize();
    std::vector<HostMatrix> results = arguments.outputs;
    for (size_t i = 0; i < 2; ++i) std::copy_n(host.at(i)->data(), shape.bytes(), results[i].bytes.begin());
    EXPECT_TRUE(same_bits(results, row_reference(program, arguments))) << describe(shape);
  }
}

}  // namespace titan::testing
