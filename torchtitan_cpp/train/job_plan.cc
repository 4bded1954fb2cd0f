#include "torchtitan_cpp/train/job_plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/differentiate.h"

namespace titan {
namespace {

Model build_training_model(const ModelArgs& args, const RankSetting& setting) {
  const JobConfig& config = setting.config;
  refuse_overlong_sequences(config, args);
  const int64_t sequences = config.training.batch_size / count_microbatches(config, setting.dims.pp);
  return build_model(args, microbatch_of(config.training, sequences, config.training.seq_len));
}

// Of the ranks that hold copies of a gradient, or of the loss, one counts it.
Table counted_table(const RankModel& training, const DeviceMesh& mesh) {
  std::vector<double> counted(training.model().parameters.size() + 1);
  for (const ParameterShard& shard : training.parallel().shards)
    counted[shard.index] = shard.is_copy || mesh.rank_in(Channel::kReplica) > 0 ? 0 : 1;
  counted.back() = mesh.tp_rank() == 0 ? 1 : 0;
  return {{1, std::ssize(counted)}, [counted](int64_t, int64_t col) { return counted[col]; }};
}

bool is_decayed(ParameterKind kind, const JobConfig::Optimizer& options) {
  using enum ParameterKind;
  return std::ranges::none_of(options.no_weight_decay, [&](const std::string& exempt) {
    if (exempt == "norms") return kind == kNormWeight || kind == kNormBias;
    return exempt == "biases" ? kind == kBias || kind == kNormBias : kind == kEmbedding;
  });
}

std::vector<OptimizedShard> optimized_shards(const JobConfig::Optimizer& options,
                                             const ParallelModel& parallel,
                                             const std::vector<ShardArrays>& arrays,
                                             const Float8Scales& float8) {
  std::vector<OptimizedShard> shards;
  shards.reserve(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const ParameterShard& shard = parallel.shards[i];
    const auto& [master, gradient, compute] = arrays[i];
    shards.push_back(
        {shard.parameter.name, shard.index, master, gradient, is_decayed(shard.parameter.kind, options)});
    if (compute.shape.dtype == DType::kBFloat16) shards.back().bfloat16_copy = compute;
    if (is_float8(compute.shape.dtype)) shards.back().amax = float8.weight_amax(shard.parameter.module);
  }
  return shards;
}

}  // namespace

JobPlan::JobPlan(const JobConfig& config, const ModelArgs& args, const DeviceInfo& device, int rank,
                 int world_size)
    : setting_(config, device, resolve_parallel_dims(config, args, world_size), rank),
      global_batch_(config.training.global_batch_size > 0 ? config.training.global_batch_size
                                                          : config.training.batch_size * dims().dp()),
      training_("", build_training_model(args, setting_), setting_, nullptr, state_),
      counted_(training_.add_table("counted_here", counted_table(training_, mesh()))),
      loss_weight_(training_.add_table(kLossWeight,
                                       constant_table(1 / (static_cast<double>(global_batch_) *
                                                           static_cast<double>(config.training.seq_len))))),
      float8_scales_(float8().recipe(), float8().linears(), pipeline().schedule.microbatches, state_),
      optimizer_(config, optimized_shards(config.optimizer, parallel(), shards(), float8_scales_), counted_,
                 loss_weight_, state_),
      catalog_(mesh().channel_sizes()) {
  if (config.validation.enable) validation_.emplace(training_, setting_, state_);
  build_programs();
}

std::map<std::string, Table> JobPlan::tables() const {
  std::map<std::string, Table> all = training_.tables();
  if (validation_) all.insert(validation_->model().tables().begin(), validation_->model().tables().end());
  return all;
}

void JobPlan::build_programs() {
  StateLayout* carried = rounds() > 1 ? &state_ : nullptr;
  const StateBinder binder = [this](Role role, const std::string& name, int microbatch) {
    return bind(role, name, microbatch);
  };
  for (const bool first_step : {false, true}) {
    if (first_step && !float8_scales_.is_delayed()) break;
    const char* suffix = first_step ? "_of_first_step" : "";
    refresh_[first_step] = add_program(fmt::format("refresh{}", suffix), [&](ProgramBuilder& builder) {
      emit_mixed_precision_casts(shards(), builder);
      float8_scales_.emit_weight_amaxes(builder, float8_weights(), first_step);
      emit_float8_refresh(first_step, builder);
    });
    // The rounds between the first and the last are all alike.
    for (const int64_t index : {int64_t{0}, rounds() / 2, rounds() - 1}) {
      const Round round{index == 0, index == rounds() - 1, carried};
      const Program*& program = rounds_[{round.first, round.last, first_step}];
      if (program != nullptr) continue;
      const char* which = round.last ? "last_" : "middle_";
      if (round.first) which = round.last ? "" : "first_";
      program = add_program(fmt::format("{}round{}", which, suffix), [&](ProgramBuilder& builder) {
        training_.emit(round, first_step, binder, builder);
        float8_scales_.emit_collect(builder);
      });
    }
  }
  update_ = add_program("update", [&](ProgramBuilder& builder) {
    optimizer_.emit_clip(builder);
    float8_scales_.emit_sync_amax_history(builder);
    optimizer_.emit_update(builder);
    emit_float8_refresh(false, builder);
  });
  if (validation_) {
    validate_ = add_program("validation",
                            [&](ProgramBuilder& builder) { validation_->emit(carried, binder, builder); });
  }
  // Last, because the rounds may have added to the state.
  clear_ = add_program("clear", [&](ProgramBuilder& builder) { builder.zero(state_.whole()); });
}

const Program* JobPlan::add_program(const std::string& name,
                                    const std::function<void(ProgramBuilder&)>& emit) {
  ProgramBuilder builder(name, catalog_, generates_kernels(config(), dims()));
  emit(builder);
  return &programs_.emplace_back(std::move(builder).finish());
}

Binding JobPlan::bind(Role role, const std::string& name, int microbatch) const {
  if (role == Role::kScale) return {float8_scales_.scale(name).region};
  if (role == Role::kAmax) return {float8_scales_.observation(name, microbatch).region};
  check(role == Role::kLoss, "training has no {}", name);
  return {optimizer_.loss_sum().region};
}

std::vector<std::vector<Float8Weight>> JobPlan::float8_weights() const {
  std::vector<std::vector<Float8Weight>> units;
  if (parallel().weights_in_float8 && !float8().linears().empty()) units.resize(parallel().units.size());
  for (size_t i = 0; i < units.size(); ++i) {
    for (const auto& [name, shard] : parallel().units[i].shards) {
      const auto& [master, gradient, compute] = shards()[shard];
      if (is_float8(compute.shape.dtype))
        units[i].push_back({parallel().shards[shard].parameter.module, master, compute});
    }
  }
  return units;
}

void JobPlan::emit_float8_refresh(bool first_step, ProgramBuilder& builder) const {
  float8_scales_.emit_refresh(builder, float8_weights(),
                              {model().microbatch.dtype, config().float8.precomputes_scales(), first_step});
}

const Program& JobPlan::refresh_program(bool first_step) const {
  return *refresh_.at(first_step && float8_scales_.is_delayed());
}

const Program& JobPlan::round_program(int64_t round, bool first_step) const {
  return *rounds_.at({round == 0, round == rounds() - 1, first_step && float8_scales_.is_delayed()});
}

int64_t JobPlan::scratch_bytes() const {
  return std::ranges::max_element(programs_, {}, &Program::scratch_bytes)->scratch_bytes;
}

}  // namespace titan
