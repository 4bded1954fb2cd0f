#include "torchtitan_cpp/train/validation_plan.h"

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/models/llama.h"
#include "torchtitan_cpp/train/job_plan.h"

namespace titan {
namespace {

constexpr const char* kValidationTables = "validation.table.";
constexpr const char* kCountsLoss = "counts_loss";

Model build_validation_model(const JobPlan& job, const DeviceInfo& device) {
  const JobConfig& config = job.config();
  const int64_t sequences =
      config.validation.local_batch_size / count_validation_microbatches(config, job.dims().pp);
  Model model =
      build_llama(job.model().args, microbatch_of(config.training, sequences, config.validation.seq_len),
                  HeadOutput::kMaskedLoss);
  Float8Handler(config, device).convert_to_float8_training(model);
  return model;
}

}  // namespace

ValidationPlan::ValidationPlan(const JobPlan& job, const DeviceInfo& device, StateLayout& state)
    : job_(job),
      model_(build_validation_model(job, device)),
      pipeline_(pipeline_llama_forward(model_, job.mesh(), job.config(), job.pipeline())),
      parallel_(parallelize_llama_forward(model_, job.mesh(), job.dims(), job.config(), job.parallel())),
      batch_("validation.batch", parallel_.token_layout, pipeline_.schedule.microbatches,
             job.config().training.document_masking, state),
      own_sum_(state.add("validation.own_sum", {})),
      total_(state.add("validation.total", {})) {
  std::map<std::string, Table> wanted = parallel_.tables;
  wanted[kCountsLoss] = constant_table(job.mesh().tp_rank() == 0 ? 1 : 0);  // the others have copies
  for (const auto& [name, table] : wanted) {
    state.add(kValidationTables + name, table.shape);
    tables_[kValidationTables + name] = table;
  }
}

Region ValidationPlan::table(const std::string& name) const {
  return job_.state().at(kValidationTables + name).region;
}

void ValidationPlan::emit(const FsdpPolicy& policy, StateLayout* carried, const StateBinder& bind_training,
                          ProgramBuilder& builder) const {
  const StateBinder bind = [&](Role role, const std::string& name, int microbatch) -> Binding {
    if (role == Role::kBatch) return {batch_.input(name, microbatch)};
    if (role == Role::kLoss) return {own_sum_.region};
    if (role == Role::kTable) return {table(name)};
    check(role == Role::kScale, "validation would write {}", name);
    return bind_training(role, name, microbatch);
  };
  // As a step's first round it gathers the weights; not being the last, it leaves the gradients alone.
  RoundBuilder(parallel_, pipeline_, job_.mesh().pp_rank(), job_.shards(), policy)
      .emit({.first = true, .last = false, .carried = carried}, false, bind, builder);
  builder.set_label("validation loss");
  builder.rows("count_once", {own_sum_, {table(kCountsLoss), {}}}, {total_},
               [](RowBuilder& b) { b.store(select(b.input(1), b.input(0), 0), DType::kFloat32); });
  builder.all_reduce(Channel::kWorld, {total_}, Reduction::kSum);
}

}  // namespace titan
