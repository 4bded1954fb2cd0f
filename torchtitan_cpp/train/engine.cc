#include "torchtitan_cpp/train/engine.h"

#include <cstring>
#include <utility>

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/optim/lr_schedule.h"

namespace titan {
namespace {

ExecutorOptions executor_options(const JobPlan& plan) {
  const JobConfig& config = plan.config();
  const bool dumps = config.compile.dump_source && plan.mesh().leads_stage();
  return {.compile = {.cache_dir = config.compile.cache_dir,
                      .dump_dir = dumps ? config.job.dump_folder + "/kernels" : "",
                      .fall_back = config.compile.fall_back},
          .replay = is_compiled(config, plan.dims()) && config.compile.backend == "cudagraphs",
          .check_kernel_access = config.debug.check_kernel_access};
}

}  // namespace

Engine::Engine(const JobPlan& plan, Device& device, FlightRecorder* recorder)
    : plan_(plan),
      step_clock_(device, kMaxStepsInFlight),
      executor_(device, plan.catalog(), executor_options(plan)) {
  refuse_unless_fits(plan, device.info(), executor_.workspace_bytes());
  if (recorder != nullptr) executor_.record_to(*recorder, plan.programs());
  executor_.allocate(plan.arena_bytes());
  for (Mailbox& mailbox : mailboxes_) {
    mailbox = {device.allocate_host(plan.rounds() * plan.batch().region().bytes),
               device.allocate_host(sizeof(float)),
               device.allocate_host(plan.optimizer().scalars().region.bytes),
               device.allocate_host(plan.optimizer().report().region.bytes),
               device.allocate_host(plan.model().microbatch.groups * int64_t{sizeof(float)}),
               device.create_event()};
  }
  if (plan.validation())
    validation_batch_ = device.allocate_host(plan.validation()->model().batch().region().bytes);
  executor_.run(plan.clear_program());
  for (const auto& [name, table] : plan.tables())
    executor_.write(plan.state().at(name).region, table.bytes());
}

void Engine::connect(ProcessGroup& world) {
  for (int index = 0; index < kChannelCount; ++index) {
    const auto channel = static_cast<Channel>(index);
    if (plan_.catalog().ranks(channel) == 1) continue;
    executor_.connect(channel, *world.split(plan_.mesh().leader_of(channel), plan_.mesh().rank_in(channel)));
  }
}

void Engine::start(bool has_float8_history) {
  has_float8_history_ = has_float8_history;
  executor_.run(plan_.refresh_program(!has_float8_history));
  step_clock_.mark(executor_.stream());
  executor_.stream().synchronize();
  executor_.take_traffic();
}

void Engine::restart_clock() {
  step_clock_.mark(executor_.stream());
  executor_.stream().synchronize();
  step_clock_.take_lap();
}

void Engine::enqueue_step(int64_t step, Samples samples, int64_t labels, StepsMissed missed) {
  const JobConfig& config = plan_.config();
  const int64_t round_tokens = config.training.batch_size * (config.training.seq_len + 1);
  check(in_flight_.size() < kMaxStepsInFlight, "too many steps are in flight");
  check(std::ssize(samples.tokens) == plan_.rounds() * round_tokens, "a step takes {} tokens, not {}",
        plan_.rounds() * round_tokens, samples.tokens.size());
  check(labels > 0, "step {} has no labels", step);
  const Mailbox& mailbox = mailboxes_.at(steps_enqueued_ % kMaxStepsInFlight);
  const Optimizer& optimizer = plan_.optimizer();
  const Region& batch = plan_.batch().region();
  Stream& stream = executor_.stream();

  executor_.begin_step(step);
  if (std::exchange(uploaded_labels_, labels) != labels) {
    const auto weight = static_cast<float>(1 / static_cast<double>(labels));
    std::memcpy(mailbox.loss_weight->data(), &weight, sizeof(weight));
    stream.copy_to_device(executor_.address(plan_.loss_weight().region), mailbox.loss_weight->data(),
                          sizeof(weight));
  }
  const double rate = learning_rate(config, step - missed.schedule);
  const Optimizer::Scalars scalars = optimizer.scalars_for(step, step - missed.optimizer, rate);
  std::memcpy(mailbox.scalars->data(), scalars.data(), sizeof(scalars));
  stream.copy_to_device(executor_.address(optimizer.scalars().region), mailbox.scalars->data(),
                        sizeof(scalars));
  for (int64_t round = 0; round < plan_.rounds(); ++round) {
    std::byte* host = mailbox.batches->data() + round * batch.bytes;
    plan_.batch().arrange(samples.part(round * round_tokens, round_tokens), host);
    stream.copy_to_device(executor_.address(batch), host, batch.bytes);
    executor_.run(plan_.round_program(round, !has_float8_history_));
  }
  executor_.run(plan_.update_program());
  stream.copy_to_host(mailbox.report->data(), executor_.address(optimizer.report().region),
                      optimizer.report().region.bytes);
  if (const std::optional<LossSums>& losses = plan_.corpus_losses()) {
    const Region& total = losses->total().region;
    stream.copy_to_host(mailbox.corpus_losses->data(), executor_.address(total), total.bytes);
  }
  step_clock_.mark(stream);
  stream.record(*mailbox.done);

  has_float8_history_ = true;
  ++steps_enqueued_;
  in_flight_.push_back({.step = step, .learning_rate = rate, .traffic = executor_.take_traffic()});
}

StepResult Engine::finish_step() {
  check(!in_flight_.empty(), "no step is in flight");
  const Mailbox& mailbox = mailboxes_.at((steps_enqueued_ - in_flight_.size()) % kMaxStepsInFlight);
  mailbox.done->synchronize();
  StepResult result = std::move(in_flight_.front());
  in_flight_.pop_front();
  result.seconds = step_clock_.take_lap();
  const Optimizer& optimizer = plan_.optimizer();
  result.report = optimizer.parse_report(
      std::span(reinterpret_cast<const float*>(mailbox.report->data()), optimizer.report().shape.elements()));
  if (plan_.corpus_losses()) {
    const auto* losses = reinterpret_cast<const float*>(mailbox.corpus_losses->data());
    result.corpus_losses.assign(losses, losses + plan_.model().microbatch.groups);
  }
  return result;
}

std::vector<float> Engine::sum_validation_losses(Samples samples) {
  const JobConfig::Validation& sizes = plan_.config().validation;
  const int64_t tokens = sizes.local_batch_size * (sizes.seq_len + 1);
  check(plan_.validation() && in_flight_.empty(), "validation cannot run now");
  check(std::ssize(samples.tokens) == tokens, "validation takes {} tokens, not {}", tokens,
        samples.tokens.size());
  const ValidationPlan& validation = *plan_.validation();
  const BatchBuffer& buffer = validation.model().batch();
  const Region& batch = buffer.region();

  buffer.arrange(samples, validation_batch_->data());
  executor_.stream().copy_to_device(executor_.address(batch), validation_batch_->data(), batch.bytes);
  executor_.run(plan_.validation_program(!has_float8_history_));
  executor_.take_traffic();  // it is no step's
  std::vector<float> totals(validation.totals().shape.elements());
  executor_.read(validation.totals().region, std::as_writable_bytes(std::span(totals)));
  return totals;
}

int64_t Engine::memory_bytes() const {
  return plan_.state().bytes() + plan_.scratch_bytes() + executor_.workspace_bytes();
}

}  // namespace titan
