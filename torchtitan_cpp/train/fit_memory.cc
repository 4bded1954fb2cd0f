#include "torchtitan_cpp/train/fit_memory.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "parallelisms/parallelize_llama.h"
#include "parallelisms/recompute.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/compile/cuda_choice.h"
#include "torchtitan_cpp/train/saved_state.h"
#include "torchtitan_cpp/train/workspace.h"

namespace titan {
namespace {

using MemoryUse = JobConfig::MemoryUse;

// What is spent by choice must leave this much free. On a GPU it covers an error in the libraries' allowance,
// even if NCCL takes twice its estimate for rings and pipelines. On a CPU it is for the data, the checkpoints
// and other programs.
int64_t margin_of(const JobPlan& plan, const DeviceInfo& device) {
  if (device.kind == DeviceKind::kCpu) return device.available_bytes / 4;
  return device.available_bytes / 50 + communicator_bytes(plan) - all_to_all_bytes(plan);
}

int64_t rounds_of(const JobConfig& config, const ParallelDims& dims) {
  return std::max<int64_t>(1, config.training.global_batch_size / dims.dp() / config.training.batch_size);
}

// What the job could keep for a whole step, the most first.
std::vector<MemoryUse> ways_to_keep(const JobConfig& config, const ParallelDims& dims, int capability) {
  if (config.parallelism.fsdp_reshard_after_forward == "always") return {};
  const bool regathers = dims.gathers_weights() && !fsdp_policy(config, dims).keep_weights;
  const bool repeats = rounds_of(config, dims) > 1 || dims.pp > 1 || config.float8.include_output;
  std::vector<MemoryUse> ways;
  if (repeats && has_float8_shards(config, dims) && !takes_any_float8_layout(capability))
    ways.push_back({.keep_weights = regathers, .keep_transposes = true});
  if (regathers) ways.push_back({.keep_weights = true});
  return ways;
}

void refuse_unless_host_fits(const JobPlan& plan, int64_t room) {
  const int64_t pinned = pinned_bytes(plan);
  if (pinned <= room) return;
  refuse(
      "not enough memory on the host: each rank would pin {} to offload to, and may take {}. Ask for more "
      "(under SLURM, "
      "with --mem), use more nodes, or offload less{}",
      format_bytes(pinned), format_bytes(room),
      pinned > plan.host_bytes()
          ? fmt::format("; checkpoint.async_mode takes {} of it", format_bytes(pinned - plan.host_bytes()))
          : "");
}

class Fitter {
 public:
  Fitter(JobConfig config, int64_t layers, const PlanTrial& trial)
      : config_(std::move(config)),
        most_(config_.activation_checkpoint.is_fitted() ? most_recomputation(layers) : 0),
        trial_(trial) {}

  MemoryUse choose(const std::vector<MemoryUse>& ways, bool can_drop_embedding) {
    const int64_t least = config_.activation_checkpoint.mode == "memory_budget" ? least_within_budget() : 0;
    for (MemoryUse way : ways) {
      way.recomputation = least;
      if (has_room(way)) return way;
    }
    MemoryUse use{least_where(least, [&](int64_t amount) { return has_room({amount}); })};
    // This one changes the order of a sum, so only a job that would be refused gives it up.
    if (can_drop_embedding && needs(use).spare_bytes < 0) use.keep_embedding_gradient = false;
    return use;
  }

  void end_with(const MemoryUse& use) {
    if (known_.empty() || config_.memory_use != use) run_trial(use);
  }

 private:
  MemoryNeeds run_trial(const MemoryUse& use) {
    config_.memory_use = use;
    return known_[use] = trial_(config_);
  }

  MemoryNeeds needs(const MemoryUse& use) { return known_.contains(use) ? known_.at(use) : run_trial(use); }
  bool has_room(const MemoryUse& use) { return needs(use).surplus_bytes >= 0; }

  // The least recomputation from `low` on that is `enough`, or the most there is.
  int64_t least_where(int64_t low, const std::function<bool(int64_t)>& enough) const {
    if (low == most_ || enough(low)) return low;
    int64_t high = most_;
    if (!enough(high)) return high;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (enough(middle) ? high : low) = middle;
    }
    return high;
  }

  int64_t least_within_budget() {
    const auto scratch = [&](int64_t amount) { return static_cast<double>(needs({amount}).scratch_bytes); };
    const double leanest = scratch(most_);
    const double budget = std::lerp(leanest, scratch(0), config_.activation_checkpoint.memory_budget);
    return least_where(0, [&](int64_t amount) { return scratch(amount) <= budget; });
  }

  JobConfig config_;
  int64_t most_;
  const PlanTrial& trial_;
  std::map<MemoryUse, MemoryNeeds> known_;
};

}  // namespace

MemoryNeeds memory_needs(const JobPlan& plan, const DeviceInfo& device) {
  const Workspace workspace =
      device.kind == DeviceKind::kCuda ? cuda_workspace_of(plan, device) : Workspace{};
  const int64_t libraries = workspace.own_bytes + workspace.library_bytes + communicator_bytes(plan);
  const int64_t pinned = pinned_bytes(plan);
  const bool shares_memory = device.kind == DeviceKind::kCpu;
  const int64_t spare = device.available_bytes - plan.state().bytes() - plan.scratch_bytes() - libraries -
                        (shares_memory ? pinned : 0);
  const MemoryNeeds needs{spare, spare - margin_of(plan, device), plan.scratch_bytes()};
  if (shares_memory || pinned == 0) return needs;
  return worst_of(needs, {device.pinnable_bytes - pinned, device.pinnable_bytes - pinned});
}

int64_t pinned_bytes(const JobPlan& plan) {
  const JobConfig::Checkpoint& checkpoint = plan.config().checkpoint;
  int64_t bytes = plan.host_bytes();
  if (bytes == 0 || !checkpoint.saves() || checkpoint.async_mode == "disabled") return bytes;
  for (const StatePiece& piece : pieces_to_save(plan, {})) bytes += piece.region.bytes;
  return bytes;
}

void refuse_unless_fits(const JobPlan& plan, const DeviceInfo& device, int64_t workspace_bytes) {
  const int64_t scratch = plan.scratch_bytes() + workspace_bytes + communicator_bytes(plan);
  const int64_t spare = device.available_bytes - plan.state().bytes() - scratch;
  if (spare >= 0)
    return refuse_unless_host_fits(plan, device.kind == DeviceKind::kCpu ? spare : device.pinnable_bytes);
  const bool for_validation =
      plan.validation() && plan.validation_program(false).scratch_bytes == plan.scratch_bytes();
  const bool could_recompute = !for_validation && !plan.config().activation_checkpoint.is_fitted() &&
                               plan.config().activation_checkpoint.mode != "full";
  refuse(
      "not enough memory: each rank needs {} for weights and optimizer state and {} for activations and "
      "buffers, and has {} on {}. For the first, use more ranks; for the second, lower {}{}",
      format_bytes(plan.state().bytes()), format_bytes(scratch), format_bytes(device.available_bytes),
      device.name,
      for_validation && plan.model().trains()
          ? "validation.local_batch_size or validation.seq_len"
          : "training.batch_size (training.global_batch_size makes up for it) or training.seq_len",
      could_recompute ? ", or set activation_checkpoint.mode = \"auto\"" : "");
}

MemoryNeeds worst_of(const MemoryNeeds& a, const MemoryNeeds& b) {
  return {std::min(a.spare_bytes, b.spare_bytes), std::min(a.surplus_bytes, b.surplus_bytes),
          std::max(a.scratch_bytes, b.scratch_bytes)};
}

void fit_to_memory(JobConfig config, const ModelArgs& model, const ParallelDims& dims, int capability,
                   const PlanTrial& trial) {
  config.memory_use = {};
  const std::vector<MemoryUse> ways = ways_to_keep(config, dims, capability);
  const bool can_drop_embedding = !config.parallelism.fsdp_reduce_embedding_once.has_value() &&
                                  dims.pp == 1 && dims.shards() > 1 && rounds_of(config, dims) > 1;
  Fitter fitter(std::move(config), model.n_layers, trial);
  fitter.end_with(fitter.choose(ways, can_drop_embedding));
}

std::string describe_recomputation(const JobConfig& config, int64_t layers) {
  std::map<Recomputation, int64_t> blocks;
  for (int64_t layer = 0; layer < layers; ++layer) ++blocks[recomputation_for(config, layers, layer)];
  std::vector<std::string> parts;
  for (const auto& [mode, count] : blocks) {
    if (mode == Recomputation::kNone) continue;
    const std::string among = parts.empty() ? fmt::format(" of {} blocks", layers) : "";
    parts.push_back(
        fmt::format("{}{} {}", count, among, mode == Recomputation::kFull ? "in full" : "by operation"));
  }
  return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_kept(const JobPlan& plan) {
  const FsdpPolicy policy = fsdp_policy(plan.config(), plan.dims());
  const bool is_sharded = plan.dims().gathers_weights();
  std::vector<std::string_view> parts;
  if (is_sharded && policy.keep_weights) parts.emplace_back("gathered weights");
  if (plan.config().memory_use.keep_transposes) parts.emplace_back("transposed weights");
  if (is_sharded && policy.keep_gradients) parts.emplace_back("whole gradients");
  if (is_sharded && policy.keep_embedding_gradient && plan.rounds() > 1)
    parts.emplace_back("the embedding's gradient");
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace titan
