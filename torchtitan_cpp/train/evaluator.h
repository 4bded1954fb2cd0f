// `titan eval`: scores a job's starting weights on its data, under any layout.
#pragma once

#include <memory>
#include <string>

#include "torchtitan_cpp/data/choices.h"
#include "torchtitan_cpp/train/engine.h"
#include "torchtitan_cpp/train/startup.h"

namespace titan {

// Both calls are collective, and fail as Trainer's do. It writes no file.
class Evaluator {
 public:
  Evaluator(JobConfig config, ProcessGroup& world, const DeviceOpener& open_device,
            FlightRecorder* recorder = nullptr);

  // A JSON object.
  std::string evaluate();

 private:
  void settle(const JobConfig& located);
  std::string score_text();
  std::string score_choices();
  void stop_if_requested();

  JobConfig config_;
  ProcessGroup& world_;
  JobModel model_;
  Dataset data_;
  std::vector<Question> questions_;
  int64_t tokens_ = 0;  // of the data, unless it has questions
  std::unique_ptr<Device> device_;
  std::unique_ptr<JobPlan> plan_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace titan
