// One rank's programs and state, built before anything is allocated and without a device.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "float8/float8_scales.h"
#include "torchtitan_cpp/optim/optimizer.h"
#include "torchtitan_cpp/train/routing_sums.h"
#include "torchtitan_cpp/train/validation_plan.h"

namespace titan {

class JobPlan {
 public:
  // Refuses a layout or a float8 setting that cannot work.
  JobPlan(const JobConfig& config, const ModelArgs& args, const DeviceInfo& device, int rank, int world_size);
  JobPlan(const JobPlan&) = delete;
  JobPlan& operator=(const JobPlan&) = delete;

  const JobConfig& config() const { return setting_.config; }
  // Takes the run's length and warm-up from `config`. No program depends on them.
  void take_schedule(const JobConfig& config);

  const ParallelDims& dims() const { return setting_.dims; }
  const DeviceMesh& mesh() const { return setting_.mesh; }
  const Model& model() const { return training_.model(); }
  const Pipeline& pipeline() const { return training_.pipeline(); }
  const Float8Handler& float8() const { return training_.float8(); }
  const ParallelModel& parallel() const { return training_.parallel(); }

  int64_t global_batch() const { return global_batch_; }
  int64_t rounds() const { return global_batch_ / dims().dp() / config().training.batch_size; }

  const StateLayout& state() const { return state_; }
  const std::vector<ShardArrays>& shards() const { return training_.shards(); }
  const Optimizer& optimizer() const { return optimizer_; }

  // Upload one over the number of the step's labels here before it.
  const Array& loss_weight() const { return loss_weight_; }

  // Of a mixture, after a step.
  const std::optional<LossSums>& corpus_losses() const { return corpus_losses_; }

  // If the job trains a model with experts.
  const std::optional<RoutingSums>& routing() const { return routing_; }
  // The constants to upload, by their names in the state.
  std::map<std::string, Table> tables() const;

  const BatchBuffer& batch() const { return training_.batch(); }

  // In the order in which they run. `first_step` is the step that has no float8 history before it,
  // and `roomy` is as in StepKind.
  const Program& clear_program() const { return *clear_; }
  const Program& refresh_program(bool first_step) const;  // once the weights have been initialised or loaded
  // A job that does not train has neither of these two.
  const Program& round_program(int64_t round, bool first_step, bool roomy = false) const;
  const Program& update_program() const { return *update_; }

  // Unless validation.enable is off. Its program runs between steps.
  const std::optional<ValidationPlan>& validation() const { return validation_; }
  const Program& validation_program(bool first_step) const;

  const std::deque<Program>& programs() const { return programs_; }
  const Catalog& catalog() const { return catalog_; }
  int64_t scratch_bytes() const;
  ArenaBytes arena_bytes() const;
  int64_t host_bytes() const;  // of all that is offloaded

 private:
  void build_programs();
  void build_rounds(StepKind kind, const StateBinder& binder);
  const Program* add_program(const std::string& name, const std::function<void(ProgramBuilder&)>& emit);
  Binding bind(Role role, const std::string& name, int microbatch) const;
  std::vector<std::vector<Float8Weight>> float8_weights(bool with_frozen) const;
  void emit_float8_refresh(bool first_step, bool with_frozen, ProgramBuilder& builder) const;

  RankSetting setting_;
  int64_t global_batch_;
  StateLayout state_;
  RankModel training_;
  Array counted_;
  Array loss_weight_;
  Float8Scales float8_scales_;
  Optimizer optimizer_;
  std::optional<LossSums> corpus_losses_;
  std::optional<RoutingSums> routing_;
  std::optional<ValidationPlan> validation_;

  Catalog catalog_;
  std::deque<Program> programs_;
  const Program* clear_ = nullptr;
  const Program* update_ = nullptr;
  std::map<bool, const Program*> validate_;                            // by first_step
  std::map<bool, const Program*> refresh_;                             // by first_step
  std::map<std::tuple<bool, bool, StepKind>, const Program*> rounds_;  // by first round, last round and kind
};

}  // namespace titan
