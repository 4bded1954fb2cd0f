#include "torchtitan_cpp/doctor/measure_profile.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/doctor/doctor.h"
#include "torchtitan_cpp/doctor/timing.h"
#include "torchtitan_cpp/graph/row_builder.h"
#include "torchtitan_cpp/plan/cost_model.h"

namespace titan {
namespace {

// Sizes grow until one launch takes this long, so the same code suits a GPU and a CPU.
constexpr double kMeasurableSeconds = 0.005;
constexpr double kSampleSeconds = 0.04;

using Specs = std::vector<KernelSpec>;

// A linear layer's three products.
Specs linear_products(int64_t size, DType dtype) {
  const MatmulSpec forward{.m = size,
                           .n = size,
                           .k = size,
                           .a_dtype = dtype,
                           .b_dtype = dtype,
                           .out_dtype = dtype == DType::kFloat32 ? dtype : DType::kBFloat16,
                           .transpose_b = true,
                           .scaling = is_float8(dtype) ? MatmulScaling::kTensorwise : MatmulScaling::kNone};
  MatmulSpec input_gradient = forward;
  input_gradient.transpose_b = is_float8(dtype);
  MatmulSpec weight_gradient = input_gradient;
  weight_gradient.transpose_a = !is_float8(dtype);
  weight_gradient.out_dtype = DType::kFloat32;
  return {forward, input_gradient, weight_gradient};
}

Specs attention_passes(int64_t length, DType dtype, bool on_cpu) {
  const int64_t kv_heads = on_cpu ? 2 : 8;
  const AttentionSpec forward{1, length, length, 4 * kv_heads, kv_heads, on_cpu ? 64 : 128, dtype};
  AttentionSpec backward = forward;
  backward.backward = true;
  return {forward, backward};
}

// With no SwiGLU it only moves memory; with several, its arithmetic is what limits it.
Specs pointwise_kernel(int64_t rows, int swiglus) {
  const Matrix shape{rows, 1024};
  RowBuilder b({shape, shape});
  Expr sum = b.input(0) + b.input(1);
  for (int i = 0; i < swiglus; ++i) {
    const Expr x = b.input(0) + static_cast<float>(i);
    sum = sum + x / (exp(-x) + 1) * b.input(1);
  }
  b.store(sum, DType::kFloat32);
  return {b.finish()};
}

double mean_over(ProcessGroup& world, double value) {
  const std::vector<double> values = gather_values<double>(world, value);
  return std::accumulate(values.begin(), values.end(), 0.0) / world.size();
}

class RateMeter {
 public:
  RateMeter(Device& device, ProcessGroup& world, const CompileOptions& compile)
      : device_(device), world_(world), compile_(compile), timer_(device) {}

  double seconds(const Specs& specs, bool jit, double sample_seconds) {
    double sum = 0;
    for (const KernelSpec& spec : specs) {
      const ExpectedWarningsHidden hidden(spec);
      CompileReport report;
      const auto kernels = device_.prepare(std::array{KernelRequest{spec, "timed", jit}}, compile_, report);
      world_.all_gather("");
      const std::vector<double> samples = timer_.samples(*kernels[0], spec, sample_seconds);
      sum += samples[samples.size() / 2];  // a step does not run at a kernel's best
    }
    return mean_over(world_, sum);
  }

  // Bytes per second. Call it first: the other rates leave out the time that memory takes.
  double measure_bandwidth() {
    const Specs specs = large_enough([](int64_t rows) { return pointwise_kernel(rows, 0); }, 65536);
    bandwidth_ = bytes_touched(specs[0], device_.info().kind) / seconds(specs, true, kSampleSeconds);
    return bandwidth_;
  }

  // The rate from which CostModel would get the measured time.
  double arithmetic_rate(const std::function<Specs(int64_t)>& specs_of, int64_t largest, bool jit = false) {
    const Specs specs = large_enough(specs_of, largest);
    const double all = seconds(specs, jit, kSampleSeconds);
    double arithmetic = 0;
    double moving = 0;
    for (const KernelSpec& spec : specs) {
      arithmetic += arithmetic_of(spec);
      moving += bytes_touched(spec, device_.info().kind) / bandwidth_;
    }
    moving = std::min(moving, all / 2);
    const bool on_cpu = device_.info().kind == DeviceKind::kCpu;
    return arithmetic / (on_cpu ? all - moving : std::sqrt(all * all - moving * moving));
  }

 private:
  Specs large_enough(const std::function<Specs(int64_t)>& specs_of, int64_t largest) {
    int64_t size = 16;
    while (size < largest && seconds({specs_of(size).front()}, false, 0) < kMeasurableSeconds) size *= 2;
    return specs_of(size);
  }

  Device& device_;
  ProcessGroup& world_;
  const CompileOptions& compile_;
  KernelTimer timer_;
  double bandwidth_ = 0;
};

struct LinkRates {
  double bandwidth = 0;
  double latency = 0;
};

// An all-gather and a reduce-scatter, small and large, in all groups at once.
LinkRates measure_link(Device& device, ProcessGroup& world, ProcessGroup& group, double launch_seconds) {
  if (std::ranges::min(gather_values<double>(world, group.size())) < 2) return {};
  Connection connection(device, group);
  const double hops = group.size() - 1;
  const auto seconds_per_hop = [&](int64_t count) {
    double sum = 0;
    for (const CollectiveKind kind : {CollectiveKind::kAllGather, CollectiveKind::kReduceScatter})
      sum += collective_seconds(connection, {kind, {{count}}});
    return mean_over(world, std::max(sum / 2 - launch_seconds, sum / 4) / hops);
  };
  const double latency = seconds_per_hop(64);
  const int64_t largest =
      (int64_t{128} << 20) / std::llround(std::ranges::max(gather_values<double>(world, group.size())));
  int64_t count = int64_t{1} << 14;
  double seconds = seconds_per_hop(count);
  while (4 * count <= largest && seconds < kMeasurableSeconds) seconds = seconds_per_hop(count *= 4);
  return {static_cast<double>(count * size_of(DType::kFloat32)) / std::max(seconds - latency, seconds / 2),
          latency};
}

// With all ranks copying at once, as in training, since GPUs may share a PCIe switch.
double measure_host_bandwidth(Device& device, ProcessGroup& world) {
  const auto stream = device.create_stream(StreamRole::kCommunication);
  double rate = 0;
  double seconds = 0;
  for (int64_t bytes = int64_t{1} << 20; bytes <= int64_t{256} << 20 && seconds < kMeasurableSeconds;
       bytes *= 4) {
    const auto host = device.allocate_host(bytes);
    const auto memory = device.allocate(bytes);
    for (int attempt = 0; attempt < 2; ++attempt) {  // the first touches the pages
      world.all_gather("");
      const Stopwatch copying;
      stream->copy_to_device(memory->data(), host->data(), bytes);
      stream->copy_to_host(host->data(), memory->data(), bytes);
      stream->synchronize();
      seconds = mean_over(world, copying.seconds());
    }
    rate = 2 * static_cast<double>(bytes) / seconds;
  }
  return rate;
}

}  // namespace

HardwareProfile measure_profile(Device& device, ProcessGroup& world, const CompileOptions& compile) {
  const DeviceInfo info = device.info();
  const bool on_cpu = info.kind == DeviceKind::kCpu;
  const auto least = [&](double value) { return std::ranges::min(gather_values<double>(world, value)); };
  const double threads = on_cpu ? cpu::thread_count() : 1;
  HardwareProfile profile{
      .name = on_cpu ? info.name.substr(0, info.name.rfind(" (")) : info.name,
      .kind = info.kind,
      .memory_bytes = least(static_cast<double>(info.available_bytes) * (on_cpu ? world.local_size() : 1)),
      .devices_per_node = least(threads * world.local_size()),
      .peak_flops = info.peak_flops,
      .compute_capability = static_cast<double>(info.capability),
      .host_bandwidth = measure_host_bandwidth(device, world),
      .host_memory_bytes = least(static_cast<double>(info.pinnable_bytes)),
      .collective_share = on_cpu ? 1 : builtin_profile("H100")->collective_share};

  RateMeter meter(device, world, compile);
  const auto matmul = [&](DType dtype) {
    return meter.arithmetic_rate([=](int64_t size) { return linear_products(size, dtype); }, 8192) / threads;
  };
  const auto attention = [&](DType dtype) {
    return meter.arithmetic_rate([=](int64_t size) { return attention_passes(size, dtype, on_cpu); }, 8192) /
           threads;
  };
  const auto pointwise = [&](bool jit) {
    return meter.arithmetic_rate([](int64_t rows) { return pointwise_kernel(rows, 4); }, 65536, jit) /
           threads;
  };
  profile.memory_bandwidth = meter.measure_bandwidth() / threads;
  profile.float32_flops = matmul(DType::kFloat32);
  profile.bfloat16_flops = matmul(DType::kBFloat16);
  if (least(on_cpu || info.has_float8 ? 1 : 0) > 0) profile.float8_flops = matmul(DType::kFloat8E4M3);
  profile.float32_attention_flops = attention(DType::kFloat32);
  profile.bfloat16_attention_flops = attention(DType::kBFloat16);
  profile.generated_operations = pointwise(true);
  profile.interpreted_operations = on_cpu ? pointwise(false) : profile.generated_operations;
  profile.launch_seconds = meter.seconds({ZeroSpec{}}, false, kSampleSeconds);

  // A host is known by its first rank, since launchers give it consecutive ones.
  const auto node = world.split(std::max(0, world.rank() - world.local_rank()), world.rank());
  const LinkRates within = measure_link(device, world, *node, profile.launch_seconds);
  const auto rail = world.split(world.local_rank(), world.rank());
  const LinkRates between = measure_link(device, world, *rail, profile.launch_seconds);
  profile.node_bandwidth = within.bandwidth;
  profile.node_latency = within.latency;
  profile.network_bandwidth = between.bandwidth;
  profile.network_latency = between.latency;
  return profile;
}

}  // namespace titan
