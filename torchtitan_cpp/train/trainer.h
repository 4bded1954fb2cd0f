// The training loop.
#pragma once

#include "torchtitan_cpp/train/step_queue.h"

namespace titan {

// Both calls are collective. What is wrong with the user's input is a SharedFailure, and a stop signal ends
// them with Stopped; any other exception is one rank's own, and the caller must abort the job.
class Trainer {
 public:
  Trainer(JobConfig config, ProcessGroup& world, const DeviceOpener& open_device,
          FlightRecorder* recorder = nullptr)
      : job_(std::move(config), world, open_device, recorder), steps_(job_) {}

  void train();

 private:
  void save();

  TrainingJob job_;
  StepQueue steps_;
};

}  // namespace titan
