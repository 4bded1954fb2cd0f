// Compiled for the build machine's own instruction set, with multiply-adds contracted.
#include "benchmarks/machine_peak.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/stopwatch.h"

namespace titan {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr int kChains = 14;  // enough to hide the latency, in 16 registers
constexpr int64_t kRounds = 2'000'000;

template <typename Body>
double best_rate(double amount_per_thread, const Body& body) {
  double best = 0;
  for (int trial = 0; trial < 30; ++trial) {
    const Stopwatch watch;
    cpu::parallel_for(cpu::thread_count(), [&](int64_t part, int /*thread*/) { body(part); });
    best = std::max(best, amount_per_thread * cpu::thread_count() / watch.seconds());
  }
  return best;
}

template <typename Step>
double best_flops(int flops_per_lane, const Step& step) {
  return best_rate(static_cast<double>(kRounds) * kChains * kLanes * flops_per_lane, [&](int64_t part) {
    const Floats operand = Floats{} + (1 / static_cast<float>(part + 3));
    std::array<Floats, kChains> sums{};
    for (int chain = 0; chain < kChains; ++chain) sums[chain] += static_cast<float>(chain);
    for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 16
      for (Floats& sum : sums) sum = step(sum, operand);
    }
    float total = 0;
#pragma GCC unroll 16
    for (const Floats& sum : sums) total += sum[0];
    benchmark::DoNotOptimize(total);
  });
}

}  // namespace

double peak_float32_flops() {
  return best_flops(2, [](Floats sum, Floats x) { return (sum * x) + x; });
}

double peak_bfloat16_flops() {
#ifdef __AVX512BF16__
  return best_flops(4, [](Floats sum, Floats x) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(x), reinterpret_cast<__m512bh>(x));
  });
#else
  return peak_float32_flops();
#endif
}

double peak_copy_rate(int64_t bytes) {
  const int64_t share = bytes / 2 / cpu::thread_count();
  const std::vector<char> from(bytes / 2, 1);
  std::vector<char> to(bytes / 2);
  return best_rate(2 * static_cast<double>(share), [&](int64_t part) {
    std::memcpy(&to[part * share], &from[part * share], share);
    benchmark::ClobberMemory();
  });
}

}  // namespace titan
