#include "torchtitan_cpp/train/trainer.h"

#include "torchtitan_cpp/train/between_steps.h"

namespace titan {

// The host prepares a step while the device runs the one before. The ranks' vote on what follows a step is
// taken while it runs, too.
void Trainer::train() {
  if (job_.config().checkpoint.create_seed_checkpoint) {
    save();
    return;
  }
  const auto has_steps_left = [&] { return job_.progress().step < job_.config().training.steps; };
  if (job_.validator() != nullptr && job_.progress().step == 0) job_.measure_baseline();
  while (has_steps_left()) {
    steps_.advance();
    const NextAction action = vote_on_next_action(job_, steps_);
    if (action == NextAction::kSave) save();
    if (action == NextAction::kStop) save_and_stop(job_, steps_);
    if (action != NextAction::kGoOn && has_steps_left()) await_batch(job_, steps_);
  }
  steps_.finish_all();
  job_.finish();
}

// Finishing the steps first is what keeps one that was not finite out of a checkpoint.
void Trainer::save() {
  steps_.finish_all();
  job_.save();
}

}  // namespace titan
