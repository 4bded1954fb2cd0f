#include "torchtitan_cpp/train/job_plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/differentiate.h"
#include "torchtitan_cpp/train/job_graphs.h"

namespace titan {
namespace {

std::string program_name(const char* name, StepKind kind) {
  return fmt::format("{}{}{}", kind.is_roomy ? "roomy_" : "", name, kind.is_first ? "_of_first_step" : "");
}

// Of the ranks that hold copies of a gradient, or of the loss, one counts it.
Table counted_table(const RankModel& training, const DeviceMesh& mesh) {
  std::vector<double> counted(training.model().parameters.size() + 1);
  for (const ParameterShard& shard : training.parallel().shards)
    counted[shard.index] = shard.is_copy || mesh.rank_in(Channel::kReplica) > 0 ? 0 : 1;
  counted.back() = mesh.tp_rank() == 0 ? 1 : 0;
  return {{1, std::ssize(counted)}, [counted](int64_t, int64_t col) { return counted[col]; }};
}

std::vector<OptimizedShard> optimized_shards(const RankModel& training, const Float8Scales& float8) {
  std::vector<OptimizedShard> shards;
  for (size_t i = 0; i < training.shards().size(); ++i) {
    const ShardArrays& arrays = training.shards()[i];
    if (!arrays.trains) continue;
    const ParameterShard& shard = training.parallel().shards[i];
    const Parameter& parameter = shard.parameter;
    const int64_t first_row = std::min(shard.first_row, parameter.rows);  // else it is all padding
    OptimizedShard& added = shards.emplace_back(OptimizedShard{
        .parameter = parameter,
        .index = shard.index,
        .first_row = parameter.is_vector() ? 0 : first_row,
        .first_col = parameter.is_vector() ? first_row : std::min(shard.first_col, parameter.cols),
        .weight = arrays.master,
        .gradient = arrays.gradient,
        .reduce = shard.reduce});
    if (arrays.has_plain_copy()) added.copy = arrays.compute;
    if (is_float8(arrays.compute.shape.dtype)) added.amax = float8.weight_amax(parameter.module);
  }
  return shards;
}

}  // namespace

JobPlan::JobPlan(const JobConfig& config, const ModelArgs& args, const DeviceInfo& device, int rank,
                 int world_size)
    : setting_(config, device, resolve_parallel_dims(config, args, world_size), rank),
      global_batch_(config.training.global_batch_size > 0 ? config.training.global_batch_size
                                                          : config.training.batch_size * dims().dp()),
      training_("", build_training_model(args, config, dims().pp), setting_, nullptr, state_),
      counted_(training_.add_table("counted_here", counted_table(training_, mesh()))),
      loss_weight_(training_.add_table(kLossWeight, constant_table(0))),
      float8_scales_(float8().recipe(), float8().linears(), pipeline().schedule.microbatches, state_),
      optimizer_(config, optimized_shards(training_, float8_scales_), counted_, loss_weight_,
                 {mesh().rank_in(Channel::kReplica), mesh().tp_rank()}, state_),
      catalog_(mesh().channel_sizes()) {
  if (const int64_t corpora = model().microbatch.groups; model().trains() && corpora > 1)
    corpus_losses_.emplace("corpus_losses", corpora, training_, mesh(), state_);
  if (model().trains() && !args.expert_layers().empty())
    routing_.emplace(training_, config, global_batch_, state_);
  if (config.validation.enable) validation_.emplace(training_, setting_, state_);
  build_programs();
}

void JobPlan::take_schedule(const JobConfig& config) {
  setting_.config.training.steps = config.training.steps;
  setting_.config.training.warmup_steps = config.training.warmup_steps;
  setting_.config.derived = config.derived;
}

std::map<std::string, Table> JobPlan::tables() const {
  std::map<std::string, Table> all = training_.tables();
  all.insert(optimizer_.tables().begin(), optimizer_.tables().end());
  if (validation_) all.insert(validation_->model().tables().begin(), validation_->model().tables().end());
  return all;
}

void JobPlan::build_programs() {
  const StateBinder binder = [this](Role role, const std::string& name, int microbatch) {
    return bind(role, name, microbatch);
  };
  const std::vector<bool> variants =
      float8_scales_.is_delayed() ? std::vector{false, true} : std::vector{false};
  for (const bool first_step : variants) {
    refresh_[first_step] = add_program(program_name("refresh", {first_step}), [&](ProgramBuilder& builder) {
      emit_mixed_precision_casts(shards(), builder);
      float8_scales_.emit_weight_amaxes(builder, float8_weights(true), first_step);
      emit_float8_refresh(first_step, true, builder);
    });
    if (model().trains()) build_rounds({first_step}, binder);
    if (parallel().experts.may_overflow()) build_rounds({first_step, true}, binder);
  }
  if (model().trains()) {
    update_ = add_program("update", [&](ProgramBuilder& builder) {
      if (corpus_losses_) corpus_losses_->emit_total(builder);
      if (routing_) routing_->emit_total(optimizer_.halted(), builder);
      optimizer_.emit_clip(builder);
      float8_scales_.emit_sync_amax_history(builder, optimizer_.halted());
      optimizer_.emit_update(builder);
      emit_float8_refresh(false, false, builder);
    });
  }
  for (const bool first_step : variants) {
    if (!validation_) break;
    validate_[first_step] =
        add_program(program_name("validation", {first_step}), [&](ProgramBuilder& builder) {
          validation_->emit(rounds() > 1 ? &state_ : nullptr, first_step, binder, builder);
        });
  }
  // Last, because the rounds may have added to the state.
  clear_ = add_program("clear", [&](ProgramBuilder& builder) { builder.zero(state_.whole()); });
}

// The rounds between the first and the last are all alike.
void JobPlan::build_rounds(StepKind kind, const StateBinder& binder) {
  for (const int64_t index : {int64_t{0}, rounds() / 2, rounds() - 1}) {
    const Round round{index == 0, index == rounds() - 1, rounds() > 1 ? &state_ : nullptr};
    const Program*& program = rounds_[{round.first, round.last, kind}];
    if (program != nullptr) continue;
    const char* name = round.last ? "last_round" : "middle_round";
    if (round.first) name = round.last ? "round" : "first_round";
    program = add_program(program_name(name, kind), [&](ProgramBuilder& builder) {
      const auto take = [&](int shard, const Array& gradient) {
        optimizer_.take_gradient(parallel().shards[shard].index, gradient, builder);
      };
      training_.emit(round, kind, binder, builder, {take, config().optimizer.early_step_in_backward});
      float8_scales_.emit_collect(builder);
    });
  }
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
  if (role == Role::kGroupLosses && corpus_losses_) return {corpus_losses_->own().region};
  if ((role == Role::kAuxLoss || role == Role::kStatistic) && routing_) return routing_->bind(role, name);
  check(role == Role::kLoss, "training has no {}", name);
  return {optimizer_.loss_sum().region};
}

std::vector<std::vector<Float8Weight>> JobPlan::float8_weights(bool with_frozen) const {
  std::vector<std::vector<Float8Weight>> units;
  if (parallel().weights_in_float8 && !float8().linears().empty()) units.resize(parallel().units.size());
  for (size_t i = 0; i < units.size(); ++i) {
    for (const auto& [name, shard] : parallel().units[i].shards) {
      const ShardArrays& arrays = shards()[shard];
      if (is_float8(arrays.compute.shape.dtype) && (with_frozen || arrays.trains))
        units[i].push_back({parallel().shards[shard].parameter.module, arrays.master, arrays.compute});
    }
  }
  return units;
}

void JobPlan::emit_float8_refresh(bool first_step, bool with_frozen, ProgramBuilder& builder) const {
  float8_scales_.emit_refresh(builder, float8_weights(with_frozen),
                              {model().microbatch.dtype, config().float8.precomputes_scales(), first_step});
}

const Program& JobPlan::refresh_program(bool first_step) const {
  return *refresh_.at(first_step && float8_scales_.is_delayed());
}

const Program& JobPlan::round_program(int64_t round, bool first_step, bool roomy) const {
  return *rounds_.at({round == 0, round == rounds() - 1, {first_step && float8_scales_.is_delayed(), roomy}});
}

const Program& JobPlan::validation_program(bool first_step) const {
  return *validate_.at(first_step && float8_scales_.is_delayed());
}

int64_t JobPlan::scratch_bytes() const {
  return std::ranges::max_element(programs_, {}, &Program::scratch_bytes)->scratch_bytes;
}

ArenaBytes JobPlan::arena_bytes() const {
  return {state_.bytes(), scratch_bytes(), state_.host_bytes(),
          std::ranges::max_element(programs_, {}, &Program::host_scratch_bytes)->host_scratch_bytes};
}

int64_t JobPlan::host_bytes() const {
  return state_.host_bytes() + arena_bytes()[static_cast<size_t>(Arena::kHostScratch)];
}

}  // namespace titan
