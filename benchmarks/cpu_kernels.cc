// FLOP/s of the CPU's matmul and attention on training shapes. Threads follow OMP_NUM_THREADS.
//
//   cmake -S . -B build -DTITAN_BENCHMARKS=ON && cmake --build build --target cpu_kernels_benchmark
//   build/bin/cpu_kernels_benchmark --benchmark_filter=attention
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"
#include "torchtitan_cpp/doctor/operation_cases.h"

namespace titan {
namespace {

using enum DType;

void measure(benchmark::State& state, const KernelSpec& spec) {
  const auto device = cpu::create_device({});
  CompileReport report;
  const auto kernels = device->prepare(std::array{KernelRequest{spec}}, {}, report);
  const auto workspace = device->allocate(kernels[0]->workspace_bytes());
  KernelArguments arguments = random_arguments(spec, 1);
  supply_saved_values(*device, spec, arguments);
  std::vector<std::unique_ptr<Memory>> memory;
  std::vector<void*> args;
  for (const auto* arrays : {&arguments.inputs, &arguments.outputs}) {
    for (const HostMatrix& array : *arrays) {
      std::byte* data = memory.emplace_back(device->allocate(array.shape.bytes()))->data();
      std::ranges::copy(array.bytes, data);
      args.push_back(data);
    }
  }
  auto& kernel = dynamic_cast<cpu::CpuKernel&>(*kernels[0]);
  kernel.run(args, workspace->data());  // touches the pages
  while (state.KeepRunning()) kernel.run(args, workspace->data());
  state.counters["FLOP"] = {flops_of(spec), benchmark::Counter::kIsIterationInvariantRate};
}

void add(const KernelSpec& spec) {
  benchmark::RegisterBenchmark(describe(spec).c_str(), measure, spec)->Unit(benchmark::kMillisecond);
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
}

}  // namespace
}  // namespace titan

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  titan::add_all();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
