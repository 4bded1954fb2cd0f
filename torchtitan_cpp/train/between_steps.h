// What the ranks decide together between two steps. Every call is collective.
#pragma once

#include "torchtitan_cpp/train/step_queue.h"

namespace titan {

// Of those that the ranks ask for, the last is done.
enum class NextAction : uint8_t { kGoOn, kAwaitData, kSave, kStop };

// Throws a SharedFailure if the ranks read different data, or, after saving, if validation has failed.
NextAction vote_on_next_action(TrainingJob& job, StepQueue& steps);

// Damaged data or a stop signal ends the job here, but costs none of its steps.
void await_batch(TrainingJob& job, StepQueue& steps);

[[noreturn]] void save_and_stop(TrainingJob& job, StepQueue& steps);

}  // namespace titan
