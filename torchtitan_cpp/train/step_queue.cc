#include "torchtitan_cpp/train/step_queue.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {

void StepQueue::advance() {
  enqueue_step();
  if (job_.engine().steps_in_flight() == Engine::kMaxStepsInFlight) finish_step();
  if (validates(job_.progress().step)) finish_all();  // before another step changes its weights
}

void StepQueue::enqueue_step() {
  const std::vector<int32_t> batch = next_batch();
  const StepContent& content = contents_.emplace_back(job_.loader().content());
  std::vector<int32_t> groups;
  for (size_t i = 0; i < content.corpora.size() && job_.plan().corpus_losses(); ++i)
    groups.insert(groups.end(), job_.config().training.seq_len + 1, content.corpora[i]);
  job_.progress().tokens_seen += content.total().inputs;
  const Profiler::Span span(job_.profiler(), "enqueue step", ++job_.progress().step);
  job_.engine().enqueue_step(
      job_.progress().step, {batch, groups}, content.total().labels,
      {.optimizer = job_.progress().optimizer_start, .schedule = job_.progress().schedule_start});
}

std::vector<int32_t> StepQueue::next_batch() {
  const Profiler::Span span(job_.profiler(), "load batch", job_.progress().step + 1);
  const Stopwatch loading;
  std::vector<int32_t> batch = job_.loader().next_step();
  job_.metrics().record_loading(job_.progress().step + 1, loading.seconds());
  return batch;
}

StepResult StepQueue::wait_for_step() {
  const int64_t oldest = job_.progress().step + 1 - static_cast<int64_t>(job_.engine().steps_in_flight());
  const Profiler::Span span(job_.profiler(), "wait for step", oldest);
  return job_.engine().finish_step();
}

void StepQueue::finish_step() {
  const StepResult result = wait_for_step();
  job_.profiler().finish_step(result.step);
  if (result.report.halted) stop_for_divergence(result);
  if (validates(result.step)) validate(result.step);
  const StepContent content = std::move(contents_.front());
  contents_.pop_front();
  std::vector<CorpusMetrics> corpora;
  corpora.reserve(result.corpus_losses.size());
  for (size_t i = 0; i < result.corpus_losses.size(); ++i)
    corpora.push_back({content.by_corpus[i].inputs, content.by_corpus[i].labels, result.corpus_losses[i]});
  const double own_share = static_cast<double>(content.own_labels) /
                           static_cast<double>(content.total().labels) / job_.plan().dims().cp;
  const RoutingReport routing = result.routing.value_or(RoutingReport());
  job_.metrics().record({.step = result.step,
                         .tokens = content.total().inputs,
                         .labels = content.total().labels,
                         .corpora = std::move(corpora),
                         .loss = result.report.loss,
                         .own_loss = own_share > 0 ? result.report.loss_share / own_share : 0,
                         .grad_norm = result.report.gradient_norm,
                         .lr = result.learning_rate,
                         .seconds = result.seconds,
                         .traffic = result.traffic,
                         .aux_loss = routing.aux_loss,
                         .imbalance = routing.imbalance,
                         .was_repeated = result.was_repeated,
                         .was_roomy = result.was_roomy});
  if (std::exchange(finished_a_step_, true)) return;
  job_.world().set_timeout(static_cast<double>(job_.config().comm.train_timeout_seconds));
  job_.device().set_timeout(static_cast<double>(job_.config().comm.train_timeout_seconds));
}

void StepQueue::validate(int64_t step) {
  try {
    job_.metrics().record_validation(step, job_.validator()->measure_losses(job_.engine()));
  } catch (const SharedFailure&) {
    validation_failure_ = std::current_exception();
  }
}

void StepQueue::finish_all() {
  while (job_.engine().steps_in_flight() > 0) finish_step();
}

void StepQueue::stop_for_divergence(const StepResult& result) {
  while (job_.engine().steps_in_flight() > 0) job_.engine().finish_step();
  const std::vector<float>& norms = result.report.squared_norms;
  // The backward pass meets the parameters last to first.
  const auto bad =
      std::ranges::find_if(norms.rbegin(), norms.rend(), [](float norm) { return !std::isfinite(norm); });
  const std::string culprit = bad == norms.rend()
                                  ? ""
                                  : fmt::format(" The first bad gradient is that of {}.",
                                                job_.plan().model().parameters[norms.rend() - bad - 1].name);
  const char* fate = job_.config().optimizer.early_step_in_backward
                         ? "Its backward pass had updated weights already, so nothing of it is saved"
                         : "The weights were not updated";
  const char* way_back =
      job_.checkpoints().saves() ? ", from a checkpoint.load_step before the loss began to rise" : "";
  throw SharedFailure(
      fmt::format("step {} is not finite: loss {}, gradient norm {}.{} {}; try a lower optimizer.lr or a "
                  "longer warm-up{}",
                  result.step, result.report.loss, result.report.gradient_norm, culprit, fate, way_back),
      true);
}

}  // namespace titan
