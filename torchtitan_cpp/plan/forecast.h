// What a job would need and how fast it would go, read off the programs that training would run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/plan/simulation.h"
#include "torchtitan_cpp/plan/unit_bytes.h"
#include "torchtitan_cpp/train/memory_breakdown.h"

namespace titan {

// What a rank passes to one kind of collective during a step, counted as in metrics.jsonl.
struct Flow {
  Channel channel = Channel::kWorld;
  CollectiveKind kind = CollectiveKind::kAllReduce;
  int64_t bytes = 0;
  int64_t calls = 0;
};

// Stands for all ranks with one pipeline coordinate.
struct RankForecast {
  int rank = 0;       // the one that needs the most memory
  std::string units;  // "tok_embeddings, layers.0-3"
  MemoryBreakdown memory;
  int64_t library_bytes = 0;   // an allowance, on top of `memory`
  int64_t host_bytes = 0;      // pinned, to offload to
  int64_t copied_to_host = 0;  // in a step
  int64_t copied_to_device = 0;
  double flops = 0;  // of a step's matmuls and attention, recomputation included
  std::vector<Flow> traffic;
  RankTime time;

  int64_t needed_bytes() const { return memory.total() + library_bytes; }
};

struct Forecast {
  JobConfig config;  // fitted to the cluster's memory
  Cluster cluster;
  ParallelDims dims;
  int64_t parameters = 0;
  int64_t global_batch = 0;
  int64_t rounds = 0;
  int microbatches = 1;
  int stages = 1;
  double model_flops = 0;     // of a step, as MFU counts them
  std::string recomputation;  // for people
  std::string kept;
  std::optional<UnitBytes> block_bytes;
  std::optional<UnitBytes> head_bytes;
  std::vector<std::string> notes;
  std::vector<RankForecast> ranks;  // by pipeline coordinate
  std::string fault;                // that the verifier found; there is then no time
  double step_seconds = 0;

  const RankForecast& fullest() const;
  int64_t peak_memory_bytes() const;
  int64_t host_memory_bytes() const;
  // Negative if the job does not fit. On a CPU, the host's is what the device leaves.
  int64_t spare_bytes() const { return cluster.memory_per_rank() - fullest().needed_bytes(); }
  int64_t spare_host_bytes() const;
  bool fits() const { return spare_bytes() >= 0 && spare_host_bytes() >= 0; }

  bool has_estimate() const { return fault.empty() && cluster.why_no_estimate.empty(); }
  double tokens_per_second() const;  // of the whole job
  double mfu() const;                // 0 where the peak is unknown
  double flops() const;              // that all ranks execute in a step
  RankTime mean_time() const;
};

// The model's shape. Reads the tokenizer only for a flavor that takes its vocabulary from it.
ModelArgs planned_model_args(JobConfig config);

// Context-parallel ranks have programs of their own, whose memory differs by a percent or two.
enum class ContextRanks : uint8_t { kAll, kLastOnly };

// Refuses what training would refuse, but for a lack of memory. Work and time are those of the last
// context-parallel rank, which never has less to do than another.
Forecast forecast_job(const JobConfig& config, const ModelArgs& model, const Cluster& cluster,
                      ContextRanks context_ranks = ContextRanks::kAll);

// "dp_shard" and so on
std::string_view dimension_of(Channel channel);

// As name_of, but an exchange is the "send" of metrics.jsonl.
std::string_view traffic_name(CollectiveKind kind);

}  // namespace titan
