#include "torchtitan_cpp/train/rank_model.h"

#include <utility>

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/compile/cuda_choice.h"

namespace titan {
namespace {

Model in_float8(Model model, Float8Handler& float8) {
  float8.convert_to_float8_training(model);
  return model;
}

std::optional<ShardStorage> storage_for(const Model& model, const RankSetting& setting) {
  return model.trains()
             ? std::optional(shard_storage(setting.config, setting.dims, setting.config.training.batch_size))
             : std::nullopt;
}

std::vector<ShardArrays> borrowed_shards(const RankModel& owner, const ParallelModel& borrower) {
  for (size_t i = 0; i < borrower.shards.size(); ++i) {
    const ParameterShard& own = borrower.shards[i];
    const ParameterShard& lent = owner.parallel().shards.at(i);
    check(own.index == lent.index && own.gathered == lent.gathered, "two programs place {} differently",
          own.parameter.name);
  }
  return owner.shards();
}

}  // namespace

RankSetting::RankSetting(JobConfig job_config, DeviceInfo device_info, const ParallelDims& parallel_dims,
                         int rank)
    : config(std::move(job_config)),
      device(std::move(device_info)),
      dims(parallel_dims),
      mesh(device.kind, dims, rank) {}

RankModel::RankModel(std::string prefix, Model model, const RankSetting& setting, const RankModel* owner,
                     StateLayout& state)
    : prefix_(std::move(prefix)),
      state_(state),
      float8_(setting.config, setting.device),
      model_(in_float8(std::move(model), float8_)),
      pipeline_(pipeline_llama(model_, setting.mesh, setting.dims, setting.config)),
      parallel_(parallelize_llama(
          model_, setting.mesh, setting.dims, setting.config,
          {pipeline_.schedule.splits_backward(), takes_any_float8_layout(setting.device.capability)})),
      shards_(owner != nullptr ? borrowed_shards(*owner, parallel_)
                               : allocate_shards(parallel_, storage_for(model_, setting), state)),
      batch_(prefix_ + "batch", model_, parallel_.token_layout, pipeline_.schedule.microbatches, state),
      rounds_(parallel_, pipeline_, setting.mesh.pp_rank(), shards_,
              fsdp_policy(setting.config, setting.dims), setting.config.activation_checkpoint.offload) {
  for (const auto& [name, table] : parallel_.tables) add_table(name, table);
}

Array RankModel::add_table(const std::string& name, const Table& table) {
  const std::string key = prefix_ + "table." + name;
  tables_[key] = table;
  return state_.add(key, table.shape);
}

void RankModel::emit(Round round, StepKind kind, const StateBinder& bind, ProgramBuilder& builder,
                     const GradientSink& sink) {
  const StateBinder bind_all = [&](Role role, const std::string& name, int microbatch) -> Binding {
    if (role == Role::kBatch) return {batch_.input(name, microbatch)};
    if (role == Role::kTable) return {state_.at(prefix_ + "table." + name).region};
    return bind(role, name, microbatch);
  };
  rounds_.emit(round, kind, bind_all, sink, builder);
}

}  // namespace titan
