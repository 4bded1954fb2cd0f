#include "torchtitan_cpp/train/between_steps.h"

#include <algorithm>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/await_data.h"
#include "torchtitan_cpp/train/stop_signals.h"

namespace titan {
namespace {

struct Vote {
  NextAction action = NextAction::kGoOn;
  std::string data_digest;  // of the rank's place in the data; nothing else would show that files differ

  static auto fields(auto& self) { return std::tie(self.action, self.data_digest); }
};

NextAction wanted_action(TrainingJob& job) {
  const bool goes_on = job.progress().step < job.config().training.steps;
  const bool lacks_data = goes_on && job.loader().wait(0) != DataLoader::State::kReady;
  const bool is_save_due = job.checkpoints().is_due(job.progress().step);
  if (goes_on && stop_requested()) return NextAction::kStop;
  if (is_save_due) return NextAction::kSave;
  return lacks_data ? NextAction::kAwaitData : NextAction::kGoOn;
}

void save_before_leaving(TrainingJob& job, StepQueue& steps) {
  steps.finish_all();
  job.metrics().flush();
  job.save();
  job.checkpoints().wait();
}

}  // namespace

NextAction vote_on_next_action(TrainingJob& job, StepQueue& steps) {
  const std::vector<Vote> votes =
      gather_values(job.world(), Vote{wanted_action(job), checksum_of(job.loader().place())});
  const auto stray =
      std::ranges::find_if(votes, [&](const Vote& vote) { return vote.data_digest != votes[0].data_digest; });
  if (stray != votes.end()) {
    steps.finish_all();
    throw SharedFailure(
        fmt::format("ranks 0 and {} read different data at step {}: every rank must see the same "
                    "files and tokenizer, and they must not change during the run",
                    stray - votes.begin(), job.progress().step),
        true);
  }
  if (steps.validation_failure()) {
    save_before_leaving(job, steps);
    std::rethrow_exception(steps.validation_failure());
  }
  return std::ranges::max(votes, {}, &Vote::action).action;
}

void await_batch(TrainingJob& job, StepQueue& steps) {
  steps.finish_all();
  bool is_ready = false;
  try {
    const Profiler::Span span(job.profiler(), "wait for data", job.progress().step + 1);
    const Stopwatch waiting;
    is_ready = await_data(job.world(), job.loader());
    job.metrics().record_loading(job.progress().step + 1, waiting.seconds());
  } catch (const SharedFailure&) {
    save_before_leaving(job, steps);
    throw;
  }
  if (!is_ready) save_and_stop(job, steps);
}

void save_and_stop(TrainingJob& job, StepQueue& steps) {
  save_before_leaving(job, steps);
  throw Stopped(fmt::format("Stopped by a signal after step {}, {}", job.progress().step,
                            job.checkpoints().saves() ? "which is saved" : "with no checkpoint saved"));
}

}  // namespace titan
