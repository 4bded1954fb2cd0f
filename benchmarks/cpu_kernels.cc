// The CPU's kernels on training shapes, each as a share of this machine's measured peak: of multiply-adds for
// matmul and attention, and of copying for row programs. Threads follow OMP_NUM_THREADS.
//
//   cmake -S . -B build -DTITAN_BENCHMARKS=ON && cmake --build build --target cpu_kernels_benchmark
//   build/bin/cpu_kernels_benchmark --benchmark_filter=attention
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "benchmarks/machine_peak.h"
#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/doctor/operation_cases.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan {
namespace {

using enum DType;

// Narrow products use the CPU's bfloat16 instructions, where it has them. Attention computes in float32.
double peak_flops_for(const KernelSpec& spec) {
  const auto* matmul = std::get_if<MatmulSpec>(&spec);
  return matmul != nullptr && matmul->a_dtype != kFloat32 ? peak_bfloat16_flops() : peak_float32_flops();
}

void measure(benchmark::State& state, const KernelRequest& request) {
  const KernelSpec& spec = request.spec;
  const auto device = cpu::create_device({});
  CompileReport report;
  const auto kernels = device->prepare(std::array{request}, {}, report);
  const auto workspace = device->allocate(kernels[0]->workspace_bytes());
  KernelArguments arguments = random_arguments(spec, 1);
  supply_saved_values(*device, spec, arguments);
  std::vector<std::unique_ptr<Memory>> memory;
  std::vector<void*> args;
  int64_t bytes = 0;
  for (const auto* arrays : {&arguments.inputs, &arguments.outputs}) {
    for (const HostMatrix& array : *arrays) {
      std::byte* data = memory.emplace_back(device->allocate(array.shape.bytes()))->data();
      std::ranges::copy(array.bytes, data);
      args.push_back(data);
      bytes += array.shape.bytes();
    }
  }
  auto& kernel = dynamic_cast<cpu::CpuKernel&>(*kernels[0]);
  kernel.run(args, workspace->data());  // touches the pages
  const Stopwatch watch;
  while (state.KeepRunning()) kernel.run(args, workspace->data());
  const double per_second = static_cast<double>(state.iterations()) / watch.seconds();

  const bool multiplies = flops_of(spec) > 0;
  const double rate = per_second * (multiplies ? flops_of(spec) : static_cast<double>(bytes));
  const double peak = multiplies ? peak_flops_for(spec) : peak_copy_rate(bytes);
  state.SetLabel(fmt::format("{:.0f} {}/s, {:.0f}% of {:.0f}", rate / 1e9, multiplies ? "GFLOP" : "GB",
                             100 * rate / peak, peak / 1e9));
}

void add(const std::string& label, const KernelRequest& request) {
  benchmark::RegisterBenchmark(label.c_str(), measure, request)->Unit(benchmark::kMillisecond);
}

void add(const KernelSpec& spec) { add(describe(spec), {spec}); }

void add_rows(const char* name, const RowProgram& program) {
  for (const bool jit : {false, true}) {
    add(fmt::format("{} {}x{}, {}", name, program.rows, program.cols, jit ? "compiled" : "eager"),
        {program, name, jit});
  }
}

void add_row_programs(int64_t rows, int64_t cols) {
  RowBuilder norm({{rows, cols}, {1, cols}});
  const Expr x = norm.input(0);
  norm.store(x * (1 / sqrt(row_sum(x * x) / static_cast<float>(cols) + 1e-5F)) * norm.input(1), kFloat32);
  add_rows("rms_norm", norm.finish());

  RowBuilder swiglu({{rows, cols}, {rows, cols}});
  swiglu.store(swiglu.input(0) / (1 + exp(-swiglu.input(0))) * swiglu.input(1), kFloat32);
  add_rows("swiglu", swiglu.finish());

  RowBuilder cast({{rows, cols, kBFloat16}});
  cast.store(cast.input(0) * 100, kFloat8E4M3);
  cast.store_transposed(cast.input(0) * 100, kFloat8E4M3);
  add_rows("float8_casts", cast.finish());
}

// A linear layer's three products: the output, the input's gradient and the weight's.
void add_linear(int64_t tokens, int64_t in, int64_t out) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    add(MatmulSpec{tokens, out, in, dtype, dtype, dtype, false, true});
    add(MatmulSpec{tokens, in, out, dtype, dtype, dtype, false, false});
    add(MatmulSpec{out, in, tokens, dtype, dtype, kFloat32, true, false});
  }
  constexpr auto kScaling = MatmulScaling::kTensorwise;
  add(MatmulSpec{tokens, out, in, kFloat8E4M3, kFloat8E4M3, kBFloat16, false, true, kScaling});
  add(MatmulSpec{tokens, in, out, kFloat8E5M2, kFloat8E4M3, kBFloat16, false, true, kScaling});
  add(MatmulSpec{out, in, tokens, kFloat8E5M2, kFloat8E4M3, kFloat32, false, true, kScaling});
}

void add_attention(int64_t batch, int64_t length, int64_t heads, int64_t kv_heads, int64_t head_dim) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const bool backward : {false, true}) {
      add(AttentionSpec{batch, length, length, heads, kv_heads, head_dim, dtype, 0, backward});
    }
  }
}

void add_all() {
  add_linear(256, 256, 256);
  add_linear(2048, 256, 256);
  add_linear(2048, 256, 768);
  add_linear(1024, 768, 2048);
  add_attention(8, 256, 16, 16, 16);
  add_attention(1, 2048, 16, 16, 16);
  add_attention(2, 512, 12, 4, 64);
  add_attention(1, 2048, 4, 1, 128);
  add_row_programs(2048, 768);
}

}  // namespace
}  // namespace titan

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  titan::add_all();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
