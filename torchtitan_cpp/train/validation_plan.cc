#include "torchtitan_cpp/train/validation_plan.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

Model build_validation_model(const ModelArgs& args, const RankSetting& setting) {
  const JobConfig& config = setting.config;
  const int64_t sequences =
      config.validation.local_batch_size / count_validation_microbatches(config, setting.dims.pp);
  return build_model(args, microbatch_of(config.training, sequences, config.validation.seq_len),
                     HeadOutput::kMaskedLoss);
}

}  // namespace

ValidationPlan::ValidationPlan(const RankModel& trained, const RankSetting& setting, StateLayout& state)
    : model_("validation.", build_validation_model(trained.model().args, setting), setting, &trained, state),
      counts_loss_(model_.add_table("counts_loss", constant_table(setting.mesh.tp_rank() == 0 ? 1 : 0))),
      own_sum_(state.add("validation.own_sum", {})),
      total_(state.add("validation.total", {})) {}

void ValidationPlan::emit(StateLayout* carried, const StateBinder& bind_training, ProgramBuilder& builder) {
  const StateBinder bind = [&](Role role, const std::string& name, int microbatch) -> Binding {
    if (role == Role::kLoss) return {own_sum_.region};
    check(role == Role::kScale, "validation would write {}", name);
    return bind_training(role, name, microbatch);
  };
  // As a step's first round it gathers the weights; not being the last, it leaves the gradients alone.
  model_.emit({.first = true, .last = false, .carried = carried}, false, bind, builder);
  builder.set_label("validation loss");
  builder.rows("count_once", {own_sum_, counts_loss_}, {total_},
               [](RowBuilder& b) { b.store(select(b.input(1), b.input(0), 0), DType::kFloat32); });
  builder.all_reduce(Channel::kWorld, {total_}, Reduction::kSum);
}

}  // namespace titan
