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

std::span<const float> floats_in(Memory& host, const Array& like) {
  return std::span(reinterpret_cast<const float*>(host.data()), like.shape.elements());
}

}  // namespace

Engine::Engine(const JobPlan& plan, Device& device, FlightRecorder* recorder)
    : plan_(plan),
      step_clock_(device, kMaxStepsInFlight),
      executor_(device, plan.catalog(), executor_options(plan)) {
  refuse_unless_fits(plan, device.info(), executor_.workspace_bytes());
  if (recorder != nullptr) executor_.record_to(*recorder, plan.programs());
  executor_.allocate(plan.arena_bytes());
  for (StepBuffers& buffers : step_buffers_) {
    buffers = {device.allocate_host(plan.rounds() * plan.batch().region().bytes),
               device.allocate_host(sizeof(float)),
               device.allocate_host(plan.optimizer().scalars().region.bytes),
               device.allocate_host(plan.optimizer().report().region.bytes),
               device.allocate_host(plan.model().microbatch.groups * int64_t{sizeof(float)}),
               plan.routing() ? device.allocate_host(plan.routing()->total().region.bytes) : nullptr,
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
  const StepBuffers& buffers = step_buffers_.at(steps_enqueued_ % kMaxStepsInFlight);
  const auto weight = static_cast<float>(1 / static_cast<double>(labels));
  std::memcpy(buffers.loss_weight->data(), &weight, sizeof(weight));
  const double rate = learning_rate(config, step - missed.schedule);
  const Optimizer::Scalars scalars = plan_.optimizer().scalars_for(step, step - missed.optimizer, rate);
  std::memcpy(buffers.scalars->data(), scalars.data(), sizeof(scalars));
  for (int64_t round = 0; round < plan_.rounds(); ++round)
    plan_.batch().arrange(samples.part(round * round_tokens, round_tokens),
                          buffers.batches->data() + round * plan_.batch().region().bytes);
  const StepKind kind{!std::exchange(has_float8_history_, true), roomy_steps_left_ > 0};
  if (kind.is_roomy) --roomy_steps_left_;
  ++steps_enqueued_;
  launch(in_flight_.emplace_back(InFlight{{.step = step, .learning_rate = rate}, &buffers, kind}));
}

void Engine::launch(InFlight& step) {
  const StepBuffers& buffers = *step.buffers;
  const Optimizer& optimizer = plan_.optimizer();
  const Region& batch = plan_.batch().region();
  Stream& stream = executor_.stream();
  const auto upload = [&](const Region& region, const std::byte* host) {
    stream.copy_to_device(executor_.address(region), host, region.bytes);
  };
  const auto download = [&](const Array& array, Memory& host) {
    stream.copy_to_host(host.data(), executor_.address(array.region), array.region.bytes);
  };
  executor_.begin_step(step.result.step);
  if (const float weight = floats_in(*buffers.loss_weight, plan_.loss_weight())[0];
      std::exchange(uploaded_loss_weight_, weight) != weight)
    upload(plan_.loss_weight().region, buffers.loss_weight->data());
  upload(optimizer.scalars().region, buffers.scalars->data());
  for (int64_t round = 0; round < plan_.rounds(); ++round) {
    upload(batch, buffers.batches->data() + round * batch.bytes);
    executor_.run(plan_.round_program(round, step.kind.is_first, step.kind.is_roomy));
  }
  executor_.run(plan_.update_program());
  download(optimizer.report(), *buffers.report);
  if (const std::optional<LossSums>& losses = plan_.corpus_losses())
    download(losses->total(), *buffers.corpus_losses);
  if (const std::optional<RoutingSums>& routing = plan_.routing())
    download(routing->total(), *buffers.routing);
  step_clock_.mark(stream);
  stream.record(*buffers.done);
  step.result.was_roomy = step.kind.is_roomy;
  step.result.traffic = executor_.take_traffic();
}

StepResult Engine::finish_step() {
  check(!in_flight_.empty(), "no step is in flight");
  await_oldest();
  InFlight& oldest = in_flight_.front();
  if (const std::optional<RoutingReport>& routing = oldest.result.routing;
      routing && routing->overflowed && !has_diverged_) {
    repeat_steps();
    await_oldest();
  } else if (!oldest.kind.is_roomy) {
    roomy_stretch_ = 1;
  }
  StepResult result = std::move(oldest.result);
  in_flight_.pop_front();
  has_diverged_ = result.report.halted;
  return result;
}

void Engine::await_oldest() {
  const StepBuffers& buffers = *in_flight_.front().buffers;
  StepResult& result = in_flight_.front().result;
  buffers.done->synchronize();
  result.seconds += step_clock_.take_lap();
  result.report = plan_.optimizer().parse_report(floats_in(*buffers.report, plan_.optimizer().report()));
  if (const std::optional<LossSums>& sums = plan_.corpus_losses()) {
    const std::span<const float> losses = floats_in(*buffers.corpus_losses, sums->total());
    result.corpus_losses.assign(losses.begin(), losses.end());
  }
  if (const std::optional<RoutingSums>& routing = plan_.routing())
    result.routing = routing->parse(floats_in(*buffers.routing, routing->total()));
}

// The overflow halted the optimizer, so neither the oldest step nor any after it has changed the state.
void Engine::repeat_steps() {
  constexpr int64_t kLongestStretch = 256;
  InFlight& oldest = in_flight_.front();
  executor_.stream().synchronize();
  for (size_t later = 1; later < in_flight_.size(); ++later) oldest.result.seconds += step_clock_.take_lap();
  executor_.write(plan_.optimizer().halted().region, std::array<std::byte, sizeof(float)>{});
  executor_.run(plan_.refresh_program(oldest.kind.is_first));
  executor_.take_traffic();
  oldest.result.was_repeated = true;
  roomy_steps_left_ = std::exchange(roomy_stretch_, std::min(2 * roomy_stretch_, kLongestStretch)) - 1;
  for (InFlight& step : in_flight_) {
    step.kind.is_roomy = true;
    launch(step);
  }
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
