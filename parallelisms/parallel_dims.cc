#include "parallelisms/parallel_dims.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "parallelisms/context_parallel.h"
#include "parallelisms/pipeline_llama.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

// A microbatch of training or of validation, with the options that give its sizes.
struct PassSizes {
  int64_t sequences;
  int64_t seq_len;
  const char* batch_option;
  const char* seq_len_option;
};

std::string find_size_fault(const ParallelDims& dims, const JobConfig& config, const PassSizes& sizes) {
  const int64_t runs = int64_t{dims.cp} * ContextLayout::runs_per_rank(dims.cp, config);
  if (sizes.seq_len % runs != 0) {
    return fmt::format("parallelism.context_parallel_degree = {} needs a {} that is a multiple of {}, not {}",
                       dims.cp, sizes.seq_len_option, runs, sizes.seq_len);
  }
  const int64_t tokens = sizes.sequences * sizes.seq_len / dims.cp;
  if (tokens % dims.tp != 0) {
    return fmt::format(
        "parallelism.tensor_parallel_degree = {} does not divide the {} tokens that a rank takes at once "
        "(from {} and {})",
        dims.tp, tokens, sizes.batch_option, sizes.seq_len_option);
  }
  return "";
}

// Each is far above real use. Past them the host would run out of memory, or plan for hours.
std::string find_excess(const ParallelDims& dims, const JobConfig& config) {
  constexpr int64_t kMostTokensPerRank = int64_t{1} << 27;
  const JobConfig::Training& training = config.training;
  const int64_t sequences = std::max(training.global_batch_size / dims.dp(), training.batch_size);
  if (sequences * training.seq_len > kMostTokensPerRank) {
    return fmt::format(
        "a step gives each data-parallel rank {} sequences of {} tokens, and the limit is {} tokens, to "
        "bound the host's memory; lower training.global_batch_size, training.batch_size or training.seq_len, "
        "of which the first two count sequences",
        format_count(sequences), format_count(training.seq_len), format_count(kMostTokensPerRank));
  }
  constexpr int64_t kMostLossChunks = 8192;
  if (const int64_t chunk = training.loss_chunk_tokens;
      chunk > 0 && training.batch_size * training.seq_len / dims.cp / chunk > kMostLossChunks) {
    return fmt::format(
        "training.loss_chunk_tokens = {} cuts a batch into more chunks than the limit of {}; raise it", chunk,
        kMostLossChunks);
  }
  const JobConfig::Validation& validation = config.validation;
  if (validation.enable && validation.local_batch_size * validation.seq_len > kMostTokensPerRank) {
    return fmt::format("validation.local_batch_size x validation.seq_len is above the limit of {} tokens",
                       format_count(kMostTokensPerRank));
  }
  return "";
}

std::vector<int> divisors(int number) {
  std::vector<int> result;
  for (int candidate = 1; candidate <= number; ++candidate) {
    if (number % candidate == 0) result.push_back(candidate);
  }
  return result;
}

int expert_degree(const JobConfig& config, const ModelArgs& model) {
  const auto degree = static_cast<int>(config.parallelism.expert_parallel_degree);
  if (model.n_experts > 0) return degree;
  if (degree > 1)
    refuse("parallelism.expert_parallel_degree is {}, but a {} model has no experts; set it to 1", degree,
           model.family);
  return 0;
}

std::string find_expert_fault(const ParallelDims& dims, const ModelArgs& model) {
  const auto common = static_cast<int>(std::gcd(model.n_experts, dims.expert_ranks()));
  if (dims.ep == 0 || common % dims.ep == 0) return "";
  return fmt::format(
      "parallelism.expert_parallel_degree = {} must divide both the model's {} experts and the {} ranks of "
      "dp_shard x cp x tp; the degrees that do are {}",
      dims.ep, model.n_experts, dims.expert_ranks(), fmt::join(divisors(common), ", "));
}

[[noreturn]] void refuse_layout(const std::string& fault, const JobConfig& config, const ModelArgs& model,
                                int world_size) {
  const JobConfig::Parallelism& asked = config.parallelism;
  // A change of data parallelism counts half, since it asks least of the user.
  const auto gap = [](int degree, int64_t wanted) {
    return wanted < 0 ? 0 : std::abs(std::log(degree / static_cast<double>(wanted)));
  };
  std::vector<std::pair<double, std::string>> working;
  for (const int pp : divisors(world_size)) {
    for (const int tp : divisors(world_size / pp)) {
      for (const int cp : divisors(world_size / pp / tp)) {
        const int dp = world_size / pp / tp / cp;
        for (const int replicas : divisors(dp)) {
          const ParallelDims dims{pp, replicas, dp / replicas, cp, tp, expert_degree(config, model)};
          if (!find_layout_fault(dims, config, model).empty()) continue;
          working.emplace_back(gap(pp, asked.pipeline_parallel_degree) +
                                   gap(tp, asked.tensor_parallel_degree) +
                                   gap(cp, asked.context_parallel_degree) +
                                   (gap(replicas, asked.data_parallel_replicate_degree) +
                                    gap(dims.dp_shard, asked.data_parallel_shard_degree)) /
                                       2,
                               describe(dims));
        }
      }
    }
  }
  if (working.empty()) refuse("{}. No layout of {} ranks works with these sizes", fault, world_size);
  std::ranges::sort(working);
  std::string nearest;
  for (size_t i = 0; i < std::min<size_t>(working.size(), 3); ++i)
    nearest += fmt::format("\n  {}", working[i].second);
  refuse("{}. The nearest layouts that work on {} ranks:{}", fault, world_size, nearest);
}

}  // namespace

std::string describe(const ParallelDims& dims) {
  return fmt::format("pp={} dp_replicate={} dp_shard={} cp={} tp={}{}", dims.pp, dims.dp_replicate,
                     dims.dp_shard, dims.cp, dims.tp, dims.ep > 0 ? fmt::format(" ep={}", dims.ep) : "");
}

std::string find_layout_fault(const ParallelDims& dims, const JobConfig& config, const ModelArgs& model) {
  const JobConfig::Training& training = config.training;
  if (model.n_kv_heads % dims.tp != 0) {
    return fmt::format(
        "parallelism.tensor_parallel_degree = {} does not divide the model's {} heads and {} key/value heads",
        dims.tp, model.n_heads, model.n_kv_heads);
  }
  if (training.global_batch_size > 0 && training.global_batch_size % (training.batch_size * dims.dp()) != 0) {
    return fmt::format(
        "training.global_batch_size = {} is not a multiple of training.batch_size = {} times the {} "
        "data-parallel ranks",
        training.global_batch_size, training.batch_size, dims.dp());
  }
  std::string fault = find_expert_fault(dims, model);
  if (fault.empty()) fault = find_pipeline_fault(config, model, dims.pp);
  if (fault.empty()) fault = find_excess(dims, config);
  if (!fault.empty()) return fault;
  fault = find_size_fault(dims, config,
                          {training.batch_size / count_microbatches(config, dims.pp), training.seq_len,
                           "training.batch_size", "training.seq_len"});
  const JobConfig::Validation& validation = config.validation;
  if (!fault.empty() || !validation.enable) return fault;
  return find_size_fault(dims, config,
                         {validation.local_batch_size / count_validation_microbatches(config, dims.pp),
                          validation.seq_len, "validation.local_batch_size", "validation.seq_len"});
}

ParallelDims resolve_parallel_dims(const JobConfig& config, const ModelArgs& model, int world_size) {
  const JobConfig::Parallelism& asked = config.parallelism;
  const std::array<std::pair<const char*, int64_t>, 5> degrees = {
      {{"pipeline_parallel_degree", asked.pipeline_parallel_degree},
       {"data_parallel_replicate_degree", asked.data_parallel_replicate_degree},
       {"data_parallel_shard_degree", asked.data_parallel_shard_degree},
       {"context_parallel_degree", asked.context_parallel_degree},
       {"tensor_parallel_degree", asked.tensor_parallel_degree}}};
  int64_t rest = world_size;  // 0 once a degree does not divide it
  bool has_free_degree = false;
  std::string given;
  for (const auto& [name, degree] : degrees) {
    has_free_degree = has_free_degree || degree < 0;
    if (degree <= 1) continue;
    rest = rest % degree == 0 ? rest / degree : 0;
    given += fmt::format("{}parallelism.{} = {}", given.empty() ? "" : " times ", name, degree);
  }
  if (rest == 0 || (rest > 1 && !has_free_degree)) {
    refuse_layout(fmt::format("{} does not {} the job's {} ranks (NGPU x nodes)",
                              given.empty() ? "parallelism.data_parallel_shard_degree = 1" : given,
                              has_free_degree ? "divide" : "equal", world_size),
                  config, model, world_size);
  }
  const auto degree = [&](size_t axis) {
    return static_cast<int>(degrees.at(axis).second < 0 ? rest : degrees.at(axis).second);
  };
  const ParallelDims dims{degree(0), degree(1), degree(2),
                          degree(3), degree(4), expert_degree(config, model)};
  if (const std::string fault = find_layout_fault(dims, config, model); !fault.empty())
    refuse_layout(fault, config, model, world_size);
  return dims;
}

}  // namespace titan
