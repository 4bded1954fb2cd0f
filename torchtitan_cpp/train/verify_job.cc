#include "torchtitan_cpp/train/verify_job.h"

#include <set>

#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {

Trace trace_of(const JobPlan& plan) {
  Trace trace;
  for (const bool first_step : {true, false}) {
    append_trace(plan.refresh_program(first_step), plan.catalog(), trace);
    if (plan.validation()) append_trace(plan.validation_program(first_step), plan.catalog(), trace);
    if (!plan.model().trains()) continue;
    for (const bool roomy : std::set{false, plan.parallel().experts.may_overflow()}) {
      for (const int64_t round : std::set<int64_t>{0, plan.rounds() / 2, plan.rounds() - 1}) {
        append_trace(plan.round_program(round, first_step, roomy), plan.catalog(), trace);
      }
      append_trace(plan.update_program(), plan.catalog(), trace);
    }
  }
  return trace;
}

void verify_job(const JobPlan& plan, ProcessGroup& world) {
  const DeviceMesh& mesh = plan.mesh();
  const Trace trace = trace_of(plan);
  // Whole traces travel along one pipeline only. Digests show that the other pipelines are like it.
  const auto digests =
      gather_values(world, std::pair(plan.rounds(), std::hash<std::string>()(pack_message(trace))));
  const std::vector<Trace> stages = gather_values(
      *world.split(mesh.leader_of(Channel::kPipeline), mesh.pp_rank()), mesh.leads_stage() ? trace : Trace());
  agree(world, [&] {
    for (const Program& program : plan.programs()) verify_memory(program, plan.catalog(), plan.state());
    const int leader = world.rank() - mesh.leader_of(Channel::kPipeline);
    check(
        digests[world.rank()] == digests[leader],
        "ranks {} and {} would call different collectives; do they run the same build with the same options?",
        leader, world.rank());
    if (world.rank() == 0) verify_communication(stages);
  });
}

}  // namespace titan
