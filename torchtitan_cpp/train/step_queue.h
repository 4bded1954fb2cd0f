// The steps in flight: gives each its batch, and validates and logs it when it ends.
#pragma once

#include <deque>
#include <exception>

#include "torchtitan_cpp/train/training_job.h"

namespace titan {

// Every call is collective. Finishing a step that is not finite throws a SharedFailure, so a job must finish
// all its steps before it saves.
class StepQueue {
 public:
  explicit StepQueue(TrainingJob& job) : job_(job) {}

  // Starts the next step, and finishes those that may not stay in flight beside it.
  void advance();
  void finish_all();

  // Held-out data that could not be read, on every rank or on none. The step itself is sound, and is logged.
  std::exception_ptr validation_failure() const { return validation_failure_; }

 private:
  std::vector<int32_t> next_batch();
  void enqueue_step();
  StepResult wait_for_step();
  void finish_step();
  bool validates(int64_t step) { return job_.validator() != nullptr && job_.validator()->is_due(step); }
  void validate(int64_t step);
  [[noreturn]] void stop_for_divergence(const StepResult& result);

  TrainingJob& job_;
  std::deque<StepContent> contents_;
  std::exception_ptr validation_failure_;
  bool finished_a_step_ = false;
};

}  // namespace titan
