// The training loop.
#pragma once

#include <deque>
#include <exception>
#include <memory>

#include "torchtitan_cpp/data/data_loader.h"
#include "torchtitan_cpp/metrics/metrics_logger.h"
#include "torchtitan_cpp/metrics/profiler.h"
#include "torchtitan_cpp/train/checkpoint_manager.h"
#include "torchtitan_cpp/train/engine.h"
#include "torchtitan_cpp/train/run_folder.h"
#include "torchtitan_cpp/train/startup.h"
#include "torchtitan_cpp/train/validator.h"

namespace titan {

// Both calls are collective. What is wrong with the user's input is a SharedFailure, and a stop signal ends
// them with Stopped; any other exception is one rank's own, and the caller must abort the job.
class Trainer {
 public:
  Trainer(JobConfig config, ProcessGroup& world, const DeviceOpener& open_device,
          FlightRecorder* recorder = nullptr);

  void train();

 private:
  JobData settle(Start& start);
  void plan();
  int64_t settle_length(Start& start, const JobData& data);
  void open_data(JobData data, int64_t last_sample);
  bool await_first_batches();
  void load_state(const Start& start, StateParts parts, const std::string& weights,
                  const std::optional<BaseModel>& base);
  void claim_folder(const Start& start, const Resumption& resumption);
  void open_outputs(bool is_resume);
  void stop_if_requested();
  void measure_baseline();
  void enqueue_step();
  std::vector<int32_t> next_batch();
  int64_t vote(int64_t wish);
  void await_batch();
  StepResult wait_for_step();
  void finish_step();
  bool validates(int64_t step) const { return validator_ && validator_->is_due(step); }
  void validate(int64_t step);
  void finish_all_steps();
  void save();
  void save_before_leaving();
  [[noreturn]] void save_and_stop();
  [[noreturn]] void stop_for_divergence(const StepResult& result);

  JobConfig config_;
  ProcessGroup& world_;
  RunFolder folder_;
  JobModel model_;
  std::unique_ptr<Device> device_;
  int64_t available_bytes_ = 0;  // on it, before anything was allocated
  std::unique_ptr<JobPlan> plan_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<DataLoader> loader_;
  std::deque<StepContent> contents_;      // of the steps in flight
  std::unique_ptr<Validator> validator_;  // null unless validation.enable is on
  std::unique_ptr<MetricsLogger> metrics_;
  std::unique_ptr<Profiler> profiler_;
  std::unique_ptr<CheckpointManager> checkpoints_;
  Progress progress_;                      // up to the last step enqueued; its data, as last saved
  std::exception_ptr validation_failure_;  // on every rank or on none
  int64_t saved_step_ = -1;
  bool finished_a_step_ = false;
};

}  // namespace titan
