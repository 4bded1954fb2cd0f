#include "torchtitan_cpp/plan/hardware.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/device/gpu_peaks.h"

namespace titan {
namespace {

// Of their peaks, what matmuls, attention and other kernels sustain in training. docs/planning.md says where
// each comes from.
struct SustainedShares {
  double bfloat16;
  double float8;
  double attention;
  double memory;
  std::string_view source;
};

constexpr SustainedShares kA100 = {0.63, 0, 0.44, 0.8,
                                   "fitted to torchtitan's published runs; none is measured"};
constexpr SustainedShares kH100 = {
    0.765, 0.68, 0.45, 0.865,
    "matmuls, attention and memory are measured on one H100 at 700 W; links are assumed"};
constexpr SustainedShares kLikeH100 = {kH100.bfloat16, kH100.float8, kH100.attention, kH100.memory,
                                       "assumed to be the H100's shares of the peaks; none is measured"};

// An SXM card in a node of eight, each with a network adapter of its own.
struct GpuSheet {
  std::string_view name;
  double capability;
  double memory_mib;  // as nvidia-smi shows it
  double memory_bandwidth;
  double float32_peak;
  double nvlink_bandwidth;  // each way
  double network_bits;
  double pcie_bandwidth;  // each way
  SustainedShares shares;
};

// clang-format off
constexpr std::array<GpuSheet, 4> kSheets = {{
    {"A100",  80,  81920, 2.039e12, 19.5e12, 300e9, 200e9, 32e9, kA100},
    {"H100",  90,  81559, 3.35e12,  67e12,   450e9, 400e9, 64e9, kH100},
    {"H200",  90, 143771, 4.8e12,   67e12,   450e9, 400e9, 64e9, kLikeH100},
    {"B200", 100, 183359, 7.7e12,   75e12,   900e9, 400e9, 64e9, kLikeH100},
}};
// clang-format on

constexpr double kLinkOfPeak = 0.8;
constexpr int64_t kNodeMemoryBytes = int64_t{2} << 40;  // a DGX's
constexpr double kMib = 1 << 20;

std::string driver_name(const GpuSheet& sheet) { return fmt::format("NVIDIA {}", sheet.name); }

HardwareProfile profile_of(const GpuSheet& sheet) {
  const double peak = peak_flops_of(driver_name(sheet));
  const SustainedShares& shares = sheet.shares;
  const double float32 = sheet.float32_peak * shares.bfloat16;
  return {
      .name = std::string(sheet.name),
      .memory_bytes = sheet.memory_mib * kMib,
      .reserved_bytes = 2048 * kMib,  // half for the driver and its context, half left free by the backend
      .devices_per_node = 8,
      .peak_flops = peak,
      .compute_capability = sheet.capability,
      .float32_flops = float32,
      .bfloat16_flops = peak * shares.bfloat16,
      .float8_flops = 2 * peak * shares.float8,
      .float32_attention_flops = sheet.float32_peak * shares.attention,
      .bfloat16_attention_flops = peak * shares.attention,
      .generated_operations = float32 / 2,  // no multiply-add is contracted
      .interpreted_operations = float32 / 2,
      .memory_bandwidth = sheet.memory_bandwidth * shares.memory,
      .launch_seconds = 4e-6,
      .node_bandwidth = sheet.nvlink_bandwidth * kLinkOfPeak,
      .node_latency = 2e-6,
      .network_bandwidth = sheet.network_bits / 8 * kLinkOfPeak,
      .network_latency = 10e-6,
      .host_bandwidth = sheet.pcie_bandwidth * kLinkOfPeak,
      .host_memory_bytes = static_cast<double>(pinnable_share(kNodeMemoryBytes, 8)),
      .collective_share = 0.15,
      .source = std::string(shares.source)};
}

// Where the cluster needs a link that was never measured, gives it a placeholder.
void cover_unknown_links(Cluster& cluster) {
  HardwareProfile& hardware = cluster.hardware;
  const auto cover = [&](bool is_needed, double& bandwidth, const char* which, const char* remedy) {
    if (bandwidth > 0) return;
    bandwidth = hardware.memory_bandwidth / 10;
    if (!is_needed) return;
    cluster.why_no_estimate =
        fmt::format("the profile has no {}; run `titan doctor --profile=FILE` on {}", which, remedy);
  };
  cover(cluster.ranks_per_node > 1, hardware.node_bandwidth, "node_bandwidth", "several ranks of a node");
  cover(cluster.nodes() > 1, hardware.network_bandwidth, "network_bandwidth", "several nodes");
}

}  // namespace

std::optional<HardwareProfile> builtin_profile(std::string_view name) {
  for (const GpuSheet& sheet : kSheets) {
    if (std::ranges::equal(sheet.name, name, {}, {}, [](unsigned char c) { return std::toupper(c); }))
      return profile_of(sheet);
  }
  return std::nullopt;
}

int64_t Cluster::memory_per_rank() const {
  return std::llround(hardware.memory_bytes) / (is_cpu() ? ranks_per_node : 1);
}

DeviceInfo Cluster::device() const {
  return {.kind = hardware.kind,
          .name = hardware.name,
          .available_bytes = memory_per_rank() - std::llround(hardware.reserved_bytes),
          .peak_flops = hardware.peak_flops,
          .has_float8 = !is_cpu() && hardware.float8_flops > 0,
          .capability = static_cast<int>(hardware.compute_capability),
          .pinnable_bytes = std::llround(hardware.host_memory_bytes)};
}

Cluster resolve_cluster(const JobConfig& config, int ranks, int ranks_per_node) {
  ranks_per_node = std::min(ranks, ranks_per_node);
  const std::string& named = config.memory_estimation.hardware;
  if (named.empty() && config.job.device == "cpu")
    return cluster_of(cpu::create_device({.local_size = ranks_per_node})->info(), ranks, ranks_per_node);

  Cluster cluster{load_profile(named.empty() ? "H100" : named), ranks, ranks_per_node};
  if (config.job.device != "auto" && cluster.is_cpu() != (config.job.device == "cpu")) {
    refuse(
        R"(the job's device is {}, but memory_estimation.hardware = "{}" describes {}; change that or job.device)",
        config.job.device, named, cluster.is_cpu() ? "a CPU" : "a GPU");
  }
  if (!cluster.is_cpu())
    cluster.ranks_per_node = std::min(ranks_per_node, static_cast<int>(cluster.hardware.devices_per_node));
  cover_unknown_links(cluster);
  return cluster;
}

Cluster cluster_of(const DeviceInfo& device, int ranks, int ranks_per_node) {
  const auto* const known = std::ranges::find_if(kSheets, [&](const GpuSheet& sheet) {
    return device.name.starts_with(driver_name(sheet)) &&
           device.peak_flops == peak_flops_of(driver_name(sheet));
  });
  Cluster cluster{known == kSheets.end() ? *builtin_profile("H100") : profile_of(*known), ranks,
                  std::min(ranks, ranks_per_node)};
  HardwareProfile& hardware = cluster.hardware;
  hardware.name = device.name;
  hardware.kind = device.kind;
  hardware.memory_bytes =
      static_cast<double>(device.available_bytes) * (cluster.is_cpu() ? cluster.ranks_per_node : 1);
  hardware.reserved_bytes = 0;
  hardware.host_memory_bytes = static_cast<double>(device.pinnable_bytes);
  hardware.peak_flops = device.peak_flops;
  hardware.compute_capability = device.capability;
  hardware.devices_per_node = cluster.ranks_per_node;
  if (!cluster.is_cpu() && !device.has_float8) hardware.float8_flops = 0;
  if (known != kSheets.end()) return cluster;
  hardware.launch_seconds = hardware.node_latency = hardware.network_latency = 0;
  cluster.why_no_estimate =
      "this device has no built-in profile; measure one with `titan doctor --profile=FILE`, and pass it as "
      "memory_estimation.hardware";
  return cluster;
}

}  // namespace titan
