// The machines that a job is planned for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/device/device.h"

namespace titan {

// Rates are those that training sustains, not peaks. They are a GPU's, or one core's of a CPU host.
struct HardwareProfile {
  std::string name;
  DeviceKind kind = DeviceKind::kCuda;
  double memory_bytes = 0;        // of a GPU, or of a CPU host
  double reserved_bytes = 0;      // of those, for the driver and the libraries
  double devices_per_node = 0;    // GPUs, or cores
  double peak_flops = 0;          // for MFU; 0 when unknown
  double compute_capability = 0;  // of a GPU: 90 for 9.0
  double float32_flops = 0;       // of a large matmul
  double bfloat16_flops = 0;
  double float8_flops = 0;  // 0 on a GPU that has no float8
  double float32_attention_flops = 0;
  double bfloat16_attention_flops = 0;
  double generated_operations = 0;  // per second; see arithmetic_of
  double interpreted_operations = 0;
  double memory_bandwidth = 0;   // bytes per second
  double launch_seconds = 0;     // what any kernel or collective takes at least
  double node_bandwidth = 0;     // a rank's, each way, within a node; 0 when unknown
  double node_latency = 0;       // of one hop
  double network_bandwidth = 0;  // likewise, between nodes
  double network_latency = 0;
  double host_bandwidth = 0;     // between a GPU and pinned memory, each way
  double host_memory_bytes = 0;  // that a GPU's rank may pin
  double collective_share = 0;   // of a GPU or a core, which a running collective takes from the kernels
  std::string source;            // of a built-in profile: which of its rates are measured
};

// A100, H100, H200 or B200, in either case.
std::optional<HardwareProfile> builtin_profile(std::string_view name);

// A built-in profile's name, or a file's path. Refuses anything else.
HardwareProfile load_profile(const std::string& name_or_path);

// The text of a profile's file.
std::string to_json(const HardwareProfile& profile);

// Nodes hold consecutive ranks.
struct Cluster {
  HardwareProfile hardware;
  int ranks = 1;
  int ranks_per_node = 1;
  // Unless empty, some rates are placeholders: good enough to order layouts, but not to show a time.
  std::string why_no_estimate;

  bool is_cpu() const { return hardware.kind == DeviceKind::kCpu; }
  int nodes() const { return (ranks + ranks_per_node - 1) / ranks_per_node; }
  int64_t memory_per_rank() const;
  DeviceInfo device() const;
};

// From memory_estimation.hardware and job.device; H100s unless they say otherwise. A node takes no more ranks
// than it has GPUs.
Cluster resolve_cluster(const JobConfig& config, int ranks, int ranks_per_node);

// Devices like one that is open, with the memory that it has free.
Cluster cluster_of(const DeviceInfo& device, int ranks, int ranks_per_node);

}  // namespace titan
