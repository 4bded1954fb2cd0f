#include "torchtitan_cpp/train/validation_plan.h"

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/train/job_graphs.h"

namespace titan {

ValidationPlan::ValidationPlan(const RankModel& trained, const RankSetting& setting, StateLayout& state)
    : model_("validation.", build_validation_model(trained.model().args, setting.config, setting.dims.pp),
             setting, &trained, state),
      ungrouped_(state.add("validation.ungrouped", {})),
      sums_("validation.losses", model_.model().microbatch.groups, model_, setting.mesh, state) {}

void ValidationPlan::emit(StateLayout* persistent, bool first_step, const StateBinder& bind_training,
                          ProgramBuilder& builder) {
  const StateBinder bind = [&](Role role, const std::string& name, int microbatch) -> Binding {
    if (role == Role::kLoss && model_.model().microbatch.groups > 1) return {ungrouped_.region};
    if (role == Role::kLoss || role == Role::kGroupLosses) return {sums_.own().region};
    check(role == Role::kScale, "validation would write {}", name);
    return bind_training(role, name, microbatch);
  };
  // As a step's first round it gathers the weights; not being the last, it leaves the gradients alone.
  model_.emit({.first = true, .last = false, .persistent = persistent}, {first_step}, bind, builder);
  sums_.emit_total(builder);
}

}  // namespace titan
