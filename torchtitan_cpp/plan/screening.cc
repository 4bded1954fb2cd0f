#include "torchtitan_cpp/plan/screening.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <tuple>

#include "parallelisms/parallelize_llama.h"
#include "parallelisms/round_builder.h"
#include "torchtitan_cpp/base/in_parallel.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/models/costs.h"
#include "torchtitan_cpp/plan/forecast.h"
#include "torchtitan_cpp/plan/simulation.h"
#include "torchtitan_cpp/train/job_graphs.h"
#include "torchtitan_cpp/train/workspace.h"

namespace titan {
namespace {

constexpr double kMemoryTolerance = 1.02;  // a layout that only seems too large gets its chance
constexpr double kForwardShare = 0.3;      // of a block's time
constexpr double kUpdateBytes = 38;        // per parameter: the norm, Adam and the cast

// A straight line, over the number of blocks.
struct PerBlock {
  double fixed = 0;
  double each = 0;

  double at(double blocks) const { return fixed + each * blocks; }

  // A share of the line through the values at `blocks` and at two more.
  void add(double share, double blocks, double low, double high) {
    fixed += share * (low - blocks * (high - low) / 2);
    each += share * (high - low) / 2;
  }
};

// Of a model with a few equal blocks.
struct Sample {
  double seconds = 0;
  double activation_bytes = 0;
  double deferred_bytes = 0;
};

// One microbatch through the mean block, forward and backward, without FSDP's traffic.
struct BlockFacts {
  PerBlock seconds;
  PerBlock activation_bytes;
  double deferred_bytes = 0;  // that a block's weight gradients wait with
};

// What a pipeline rank holds, in blocks.
struct RankLoad {
  int blocks = 0;
  // For each number whose backward pass is still to come, the most that then await only their weight
  // gradients.
  std::map<int, int> in_flight;
};

struct ScheduleFacts {
  double bubble = 0;
  std::vector<RankLoad> ranks;
};

RankLoad load_of(const Pipeline& pipeline, int rank) {
  const std::vector<int>& starts = pipeline.stage_starts;
  RankLoad load;
  int saved = 0;
  int deferred = 0;
  for (const TimedAction& timed : pipeline.schedule.rows[rank]) {
    const auto [kind, stage, microbatch] = timed.action;
    const int blocks = std::min(starts[stage + 1], starts.back() - 1) - std::max(starts[stage], 1);
    if (kind == ActionKind::kForward && microbatch == 0) load.blocks += blocks;
    if (kind == ActionKind::kInputGradient) deferred += blocks;
    if (kind == ActionKind::kWeightGradient) {
      deferred -= blocks;
    } else {
      saved += kind == ActionKind::kForward ? blocks : -blocks;
    }
    load.in_flight[saved] = std::max(load.in_flight[saved], deferred);
  }
  return load;
}

double peak_activation_bytes(const Program& program) {
  std::vector<int64_t> alive(program.tasks.size() + 1);
  for (const auto& [place, kind, name] : program.temporaries) {
    if (kind != MemoryKind::kActivations) continue;
    alive[place.first_use] += place.bytes;
    alive[place.last_use + 1] -= place.bytes;
  }
  std::partial_sum(alive.begin(), alive.end(), alive.begin());
  return static_cast<double>(std::ranges::max(alive));
}

// The operands of its weight gradients.
double deferred_bytes_of(const Graph& block) {
  std::set<int> operands;
  for (const Port& port : block.outputs) {
    const Node* node = block.producer(port.value);
    if (port.role == Role::kParameterGradient && node->as<Matmul>() != nullptr)
      operands.insert(node->inputs.begin(), node->inputs.end());
  }
  double bytes = 0;
  for (const int value : operands) bytes += static_cast<double>(block.types[value].shape.bytes());
  return bytes;
}

// Without the options' names for only some of the blocks, which a model of a few blocks may lack.
JobConfig for_any_depth(JobConfig config, const ModelArgs& args) {
  const Model model = build_model(args, {});
  const auto names_some_blocks = [&](const std::string& name) {
    std::set<int> layers;
    for (const Parameter& parameter : model.parameters) {
      if (parameter.layer && parameter.module.find(name) != std::string::npos)
        layers.insert(*parameter.layer);
    }
    return !layers.empty() && std::ssize(layers) < args.n_layers;
  };
  std::erase_if(config.float8.filter_fqns, names_some_blocks);
  std::erase_if(config.lora.target_modules, names_some_blocks);
  std::erase_if(config.training.frozen_modules, names_some_blocks);
  std::erase_if(config.activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns, names_some_blocks);
  return config;
}

double count_expert_parameters(const ModelArgs& args) {
  double count = 0;
  for (const Parameter& parameter : build_model(args, {}).parameters)
    count += parameter.is_experts() ? static_cast<double>(parameter.rows * parameter.cols) : 0;
  return count;
}

// Per parameter of a block.
int64_t moment_bytes(const JobConfig& config) {
  return (config.optimizer.name == "Muon" ? 1 : 2) * size_of(state_dtype(config));
}

class Screen {
 public:
  Screen(const JobConfig& config, const ModelArgs& model, const Cluster& cluster)
      : config_(for_any_depth(config, model)),
        model_(model),
        cluster_(cluster),
        block_parameters_(count_parameters(model).blocks / static_cast<double>(model.n_layers)),
        expert_parameters_(count_expert_parameters(model) / static_cast<double>(model.n_layers)),
        table_parameters_(count_parameters(model).embedding),
        room_(kMemoryTolerance * static_cast<double>(cluster.device().available_bytes)) {
    const Model tuned = build_tuned_model(model, config);
    trained_share_ =
        static_cast<double>(tuned.trainable_count()) / static_cast<double>(tuned.parameter_count());
    frozen_share_ = config.lora.rank > 0 ? 1 : 1 - trained_share_;
  }

  std::vector<ScreenedLayout> run(std::vector<Layout> layouts) {
    std::erase_if(layouts, [&](const Layout& layout) {
      return parameter_bytes(layout, static_cast<double>(model_.n_layers) / layout.dims.pp, 0) > room_;
    });
    const auto blocks = facts_by(layouts, &Screen::measure_blocks, [](const Layout& l) {
      return std::tuple(l.dims.cp, l.dims.tp, l.dims.ep, l.dispatch, l.microbatch_size, l.recompute);
    });
    const auto schedules = facts_by(layouts, &Screen::time_schedule, [](const Layout& l) {
      return std::tuple(l.dims.pp, l.schedule, l.layers_per_stage, l.batch_size / l.microbatch_size);
    });
    std::vector<ScreenedLayout> screened;
    for (size_t i = 0; i < layouts.size(); ++i) {
      const double bytes = memory_bytes(layouts[i], *blocks[i], *schedules[i]);
      if (bytes <= room_)
        screened.push_back({layouts[i], step_seconds(layouts[i], *blocks[i], *schedules[i]), bytes});
    }
    std::ranges::stable_sort(screened, {}, &ScreenedLayout::step_seconds);
    return screened;
  }

 private:
  // By layout. Those with one key share one call of `find`.
  template <typename Facts, typename KeyOf>
  std::vector<std::shared_ptr<Facts>> facts_by(const std::vector<Layout>& layouts,
                                               Facts (Screen::*find)(const Layout&) const,
                                               KeyOf key_of) const {
    std::map<std::invoke_result_t<KeyOf, Layout>, std::shared_ptr<Facts>> by_key;
    std::vector<std::shared_ptr<Facts>> facts;
    std::vector<size_t> distinct;
    for (const Layout& layout : layouts) {
      std::shared_ptr<Facts>& shared = by_key[key_of(layout)];
      if (!shared) {
        shared = std::make_shared<Facts>();
        distinct.push_back(facts.size());
      }
      facts.push_back(shared);
    }
    in_parallel(distinct.size(),
                [&](size_t i) { *facts[distinct[i]] = (this->*find)(layouts[distinct[i]]); });
    return facts;
  }

  BlockFacts measure_blocks(const Layout& layout) const {
    ParallelDims dims{.cp = layout.dims.cp, .tp = layout.dims.tp, .ep = layout.dims.ep};
    if (dims.ep > 1) dims.dp_shard = dims.ep / std::gcd(dims.ep, dims.cp * dims.tp);
    JobConfig config = with_layout(config_, {dims, layout.microbatch_size, layout.microbatch_size, "", 0,
                                             layout.recompute, layout.dispatch});
    config.training.global_batch_size = -1;
    config.validation.enable = false;
    const int blocks = config.activation_checkpoint.offload ? 4 : 2;  // the last few are never offloaded
    BlockFacts mean;
    for (const auto& [layer, count] : block_groups(model_)) {
      const double share = static_cast<double>(count) / static_cast<double>(model_.n_layers);
      const Sample low = measure(config, with_blocks_like(model_, layer, blocks), dims);
      const Sample high = measure(config, with_blocks_like(model_, layer, blocks + 2), dims);
      mean.seconds.add(share, blocks, low.seconds, high.seconds);
      mean.activation_bytes.add(share, blocks, low.activation_bytes, high.activation_bytes);
      mean.deferred_bytes += share * low.deferred_bytes;
    }
    return mean;
  }

  Sample measure(const JobConfig& config, const ModelArgs& small, const ParallelDims& dims) const {
    const JobPlan plan(config, small, cluster_.device(), dims.world_size() - 1, dims.world_size());
    std::vector<Cost> costs = CostModel(cluster_, dims).of(plan.catalog());
    for (size_t entry = 0; entry < costs.size(); ++entry) {
      const Channel channel = plan.catalog().entries()[entry].channel;
      if (dimension_of(channel) == dimension_of(Channel::kGather)) costs[entry] = {};
    }
    const Program& round = plan.round_program(0, false);
    return {simulate(std::array{SimulatedRank{round, plan.catalog(), costs}}, true).seconds,
            peak_activation_bytes(round),
            deferred_bytes_of(plan.parallel().units[1].chunks[0].graphs->steady)};
  }

  ScheduleFacts time_schedule(const Layout& layout) const {
    const ParallelDims& dims = layout.dims;
    Model bare{.args = model_};
    const Pipeline pipeline =
        pipeline_llama(bare, DeviceMesh(cluster_.hardware.kind, dims, 0), dims, with_layout(config_, layout));
    ScheduleFacts facts{pipeline.schedule.bubble_fraction()};
    for (int rank = 0; rank < dims.pp; ++rank) facts.ranks.push_back(load_of(pipeline, rank));
    return facts;
  }

  DType compute_type() const { return dtype_named(config_.training.mixed_precision_param); }

  DType gathered_type(const ParallelDims& dims) const {
    return has_float8_shards(config_, dims) ? DType::kFloat8E4M3 : compute_type();
  }

  // Shards, and whole weights and gradients. `tables` counts the embedding and the output.
  double parameter_bytes(const Layout& layout, double blocks, int tables) const {
    const ParallelDims& dims = layout.dims;
    const ShardStorage storage = shard_storage(config_, dims, layout.batch_size);
    const double held = (blocks * block_parameters_ + tables * table_parameters_) / dims.tp;
    const auto gathered = static_cast<double>(size_of(gathered_type(dims)));
    const auto with_master = [&](DType dtype) {
      return gathered +
             (storage.offloads || dtype == gathered_type(dims) ? 0 : static_cast<double>(size_of(dtype)));
    };
    const int64_t state = (storage.stores_gradients ? size_of(storage.dtype) : 0) + moment_bytes(config_);
    const double trained = with_master(storage.dtype) + (storage.offloads ? 0 : static_cast<double>(state));
    const double frozen = with_master(compute_type());
    const double shards = held / dims.shards() * (trained_share_ * trained + frozen_share_ * frozen);
    // Of a block's weights, a rank gathers none of the experts that it alone holds, or that are another's.
    const double block =
        block_parameters_ -
        expert_parameters_ * (1 - (dims.expert_shards() > 1 ? static_cast<double>(dims.tp) / dims.ep : 0));
    const double whole = (blocks * block + tables * table_parameters_) / dims.tp;
    const double largest = std::max(block, tables > 0 ? table_parameters_ : 0);
    const bool sums_in_place =
        storage.stores_gradients && storage.dtype == DType::kFloat32 && !storage.offloads;
    if (!dims.gathers_weights()) return shards + (sums_in_place ? 0 : 4 * trained_share_ * largest / dims.tp);
    const FsdpPolicy policy = fsdp_policy(config_, dims);
    const double in_use = (block + largest) / dims.tp;
    return shards + gathered * (policy.keep_weights ? whole : std::min(whole, in_use)) +
           4 * trained_share_ * (policy.keep_gradients ? whole : std::min(whole, in_use));
  }

  double memory_bytes(const Layout& layout, const BlockFacts& block, const ScheduleFacts& schedule) const {
    const ParallelDims& dims = layout.dims;
    double most = 0;
    for (int rank = 0; rank < dims.pp; ++rank) {
      const RankLoad& load = schedule.ranks[rank];
      const bool has_output = rank == dims.pp - 1 && !(rank == 0 && model_.tie_embeddings);
      const double parameters =
          parameter_bytes(layout, load.blocks, (rank == 0 ? 1 : 0) + (has_output ? 1 : 0));
      for (const auto& [saved, deferred] : load.in_flight)
        most =
            std::max(most, parameters + block.activation_bytes.at(saved) + deferred * block.deferred_bytes);
    }
    if (cluster_.is_cpu()) return most;
    const int apart = dims.shards_experts_apart() ? dims.expert_shards() : 1;
    const std::array sizes = {dims.shards(), dims.shards(), dims.dp_replicate,
                              dims.cp,       dims.tp,       dims.world_size(),
                              dims.ep,       apart,         apart};
    return most + static_cast<double>(communicator_bytes(sizes, dims.pp > 1 ? 1 : 0));
  }

  double step_seconds(const Layout& layout, const BlockFacts& block, const ScheduleFacts& schedule) const {
    const ParallelDims& dims = layout.dims;
    const CostModel cost_model(cluster_, dims);
    const double shard = block_parameters_ / dims.tp / dims.shards();
    const double experts = dims.shards_experts_apart() ? expert_parameters_ / dims.expert_ranks() : 0;
    const ChannelSizes ranks = DeviceMesh(cluster_.hardware.kind, dims, 0).channel_sizes();
    const auto seconds_of = [&](Channel channel, CollectiveKind kind, DType dtype, double elements) {
      if (ranks.at(static_cast<size_t>(channel)) == 1) return 0.0;
      return cost_model.of(Collective{channel, {kind, {{std::llround(elements), dtype}}}}).seconds;
    };
    const DType narrow = gathered_type(dims);
    const DType wide = reduce_dtype(config_);
    using enum CollectiveKind;
    const double gather = seconds_of(Channel::kGather, kAllGather, narrow, shard - experts) +
                          seconds_of(Channel::kExpertGather, kAllGather, narrow, experts);
    const double reduce =
        trained_share_ * (seconds_of(Channel::kReduce, kReduceScatter, wide, shard - experts) +
                          seconds_of(Channel::kExpertReduce, kReduceScatter, wide, experts));
    const double replicas = trained_share_ * seconds_of(Channel::kReplica, kAllReduce, wide, shard);
    // What traffic adds to the part of a block that it runs beside.
    const auto delay = [&](double traffic, double share_of_block) {
      const double beside = std::min(traffic, share_of_block * block.seconds.each);
      return traffic - beside + beside * cluster_.hardware.collective_share;
    };
    const FsdpPolicy policy = fsdp_policy(config_, dims);
    const auto delay_of_pass = [&](double last_traffic) {
      return delay(gather, kForwardShare) +
             delay((policy.keep_weights ? 0 : gather) + reduce + last_traffic, 1 - kForwardShare);
    };
    const int64_t microbatches = config_.training.global_batch_size / dims.dp() / layout.microbatch_size;
    const auto passes = static_cast<double>(microbatches);
    const double reductions = policy.keep_gradients ? 1 : passes;
    const double blocks = std::ranges::max_element(schedule.ranks, {}, &RankLoad::blocks)->blocks;
    // Nothing hides the first gather, or the last reduction.
    const double ends = (gather + reduce) * table_parameters_ / block_parameters_;
    return passes * block.seconds.at(static_cast<double>(model_.n_layers)) / dims.pp / (1 - schedule.bubble) +
           blocks * ((reductions - 1) * delay_of_pass(0) + delay_of_pass(replicas)) + reductions * ends +
           blocks * shard * trained_share_ * kUpdateBytes / cluster_.hardware.memory_bandwidth;
  }

  JobConfig config_;
  const ModelArgs& model_;
  const Cluster& cluster_;
  double block_parameters_;   // of the mean block
  double expert_parameters_;  // among those
  double table_parameters_;
  double room_;
  // Of the model's own parameters. Adapters add to the first.
  double trained_share_ = 1;
  double frozen_share_ = 0;
};

}  // namespace

std::vector<ScreenedLayout> screen_layouts(const JobConfig& config, const ModelArgs& model,
                                           const Cluster& cluster, const std::vector<Layout>& layouts) {
  return Screen(config, model, cluster).run(layouts);
}

}  // namespace titan
