#include "torchtitan_cpp/doctor/rates.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/doctor/timing.h"

namespace titan {
namespace {

constexpr double kLongEnoughSeconds = 0.005;
constexpr double kBatchSeconds = 0.05;
constexpr int64_t kSmallestMatmul = 128;
constexpr int64_t kLargestMatmul = 8192;
constexpr int64_t kFewestBytes = int64_t{256} << 10;
constexpr int64_t kMostBytes = int64_t{256} << 20;

// Healthy GPUs of one model differ by a few percent. Links differ more, with the topology.
constexpr double kSlowMatmulShare = 0.75;
constexpr double kSlowLinkShare = 0.5;

// Of two middle values the higher, so that one slow rank of two stands out.
double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::string format_rate(double rate, std::string_view unit) {
  return rate >= 1e12 ? fmt::format("{:.1f} T{}/s", rate / 1e12, unit)
                      : fmt::format("{:.2f} G{}/s", rate / 1e9, unit);
}

std::string summarise(const std::vector<double>& rates, std::string_view unit) {
  if (rates.size() == 1) return format_rate(rates[0], unit);
  return fmt::format("median {}, lowest {}", format_rate(median(rates), unit),
                     format_rate(std::ranges::min(rates), unit));
}

void warn_of_slow_ranks(const std::vector<double>& rates, double share, std::string_view work,
                        std::string_view unit, Findings& findings) {
  for (const int rank : slow_ranks(rates, share)) {
    findings.warn(fmt::format("rank {} is slow: {} at {}, where the median is {}", rank, work,
                              format_rate(rates[rank], unit), format_rate(median(rates), unit)));
  }
}

// A linear layer's forward product.
MatmulSpec square_matmul(int64_t size, DType dtype) {
  return {.m = size,
          .n = size,
          .k = size,
          .a_dtype = dtype,
          .b_dtype = dtype,
          .out_dtype = dtype == DType::kFloat32 ? dtype : DType::kBFloat16,
          .transpose_b = true,
          .scaling = is_float8(dtype) ? MatmulScaling::kTensorwise : MatmulScaling::kNone,
          .fast_accumulation = is_float8(dtype)};
}

// `bytes` is the size of the whole array, gathered or not yet scattered.
CollectiveSpec collective_of(CollectiveKind kind, int64_t bytes, int ranks) {
  const int64_t shards = kind == CollectiveKind::kAllReduce ? 1 : ranks;
  return {kind, {{round_up(ceil_div(bytes, shards * size_of(DType::kFloat32)), 64)}}};
}

// A collective runs at its slowest member's pace, so only pairs can show which rank that is. Each rank is
// credited with the better of its links to its two neighbours.
void report_link_rates(Connection& connection, int64_t bytes, Findings& findings) {
  const int rank = connection.world.rank();
  const int ranks = connection.world.size();
  const int64_t count = bytes / size_of(DType::kFloat32);
  double best = 0;
  for (const int turn : {0, 1}) {
    int peer = (rank + turn) % 2 == 0 ? rank + 1 : rank - 1;
    if (ranks % 2 == 0) peer = (peer + ranks) % ranks;
    CollectiveSpec spec{CollectiveKind::kExchange};
    if (peer >= 0 && peer < ranks)
      spec.segments = {{count, DType::kFloat32, peer, true}, {count, DType::kFloat32, peer}};
    const double seconds = collective_seconds(connection, spec);
    if (seconds > 0) best = std::max(best, static_cast<double>(bytes) / seconds);
  }
  const std::vector<double> rates = gather_values<double>(connection.world, best);
  findings.note(
      fmt::format("exchange of {} with a neighbour: {}", format_bytes(bytes), summarise(rates, "B")));
  warn_of_slow_ranks(rates, kSlowLinkShare, "it exchanges with its neighbours", "B", findings);
}

}  // namespace

std::vector<int> slow_ranks(const std::vector<double>& rates, double share) {
  const double threshold = share * median(rates);
  std::vector<int> slow;
  for (int rank = 0; rank < std::ssize(rates); ++rank) {
    if (rates[rank] < threshold) slow.push_back(rank);
  }
  return slow;
}

void report_matmul_rates(Device& device, ProcessGroup& world, Findings& findings) {
  const DeviceInfo info = device.info();
  KernelTimer timer(device);
  // Each rank's, measured at the same time, as in training.
  const auto rates_of = [&](const MatmulSpec& spec, double batch_seconds) {
    CompileReport compiled;
    const auto kernels = device.prepare(std::array{KernelRequest{spec, "timed"}}, {}, compiled);
    world.all_gather("");
    return gather_values<double>(world, flops_of(spec) / timer.seconds(*kernels[0], spec, batch_seconds));
  };
  // Every rank must make the same choices, even among unequal devices.
  const auto holds_everywhere = [&](bool holds) {
    return std::ranges::min(gather_values<double>(world, holds ? 1 : 0)) > 0;
  };
  const DType usual = holds_everywhere(info.kind == DeviceKind::kCuda) ? DType::kBFloat16 : DType::kFloat32;

  int64_t size = kSmallestMatmul;
  for (; size < kLargestMatmul; size *= 2) {
    const MatmulSpec spec = square_matmul(size, usual);
    if (flops_of(spec) / std::ranges::min(rates_of(spec, 0)) >= kLongEnoughSeconds) break;
  }
  const auto measure = [&](DType dtype) {
    std::vector<double> rates = rates_of(square_matmul(size, dtype), kBatchSeconds);
    const bool has_peak = dtype == DType::kBFloat16 && info.peak_flops > 0;
    findings.note(fmt::format(
        "matmul {0}x{0}x{0} in {1}: {2}{3}", size, name_of(dtype), summarise(rates, "FLOP"),
        has_peak ? fmt::format(" ({:.0f}% of the peak)", 100 * median(rates) / info.peak_flops) : ""));
    return rates;
  };
  const std::vector<double> rates = measure(usual);
  if (usual != DType::kBFloat16) measure(DType::kBFloat16);
  if (holds_everywhere(info.has_float8)) measure(DType::kFloat8E4M3);
  warn_of_slow_ranks(rates, kSlowMatmulShare, "it multiplies", "FLOP", findings);
}

void report_collective_rates(Connection& connection, Findings& findings) {
  using enum CollectiveKind;
  const int ranks = connection.world.size();
  const auto seconds_of = [&](CollectiveKind kind, int64_t bytes) {
    const double own = collective_seconds(connection, collective_of(kind, bytes, ranks));
    return std::ranges::max(gather_values<double>(connection.world, own));
  };
  int64_t bytes = kFewestBytes;
  while (bytes < kMostBytes && seconds_of(kAllReduce, bytes) < kLongEnoughSeconds) bytes *= 4;
  for (const CollectiveKind kind : {kAllGather, kReduceScatter, kAllReduce}) {
    const double moved = static_cast<double>(bytes) * (kind == kAllReduce ? 2 : 1) * (ranks - 1) / ranks;
    findings.note(fmt::format("{} of {}: {} of bus bandwidth", name_of(kind), format_bytes(bytes),
                              format_rate(moved / seconds_of(kind, bytes), "B")));
  }
  report_link_rates(connection, bytes, findings);
}

}  // namespace titan
