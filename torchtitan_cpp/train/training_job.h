// Everything that a training run is made of, and how it starts.
#pragma once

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

class TrainingJob {
 public:
  // Resumes or starts the run, up to its first step. Collective, and throws as Trainer does. A run that is
  // complete already has no metrics and no profiler.
  TrainingJob(JobConfig config, ProcessGroup& world, const DeviceOpener& open_device,
              FlightRecorder* recorder);

  const JobConfig& config() const { return config_; }
  ProcessGroup& world() { return world_; }
  Device& device() { return *device_; }
  const JobPlan& plan() const { return *plan_; }
  Engine& engine() { return *engine_; }
  DataLoader& loader() { return *loader_; }
  Validator* validator() { return validator_.get(); }  // null unless validation.enable is on
  MetricsLogger& metrics() { return *metrics_; }
  Profiler& profiler() { return *profiler_; }
  CheckpointManager& checkpoints() { return *checkpoints_; }
  Progress& progress() { return progress_; }  // up to the last step enqueued; its data, as last saved

  // All three are collective, and no step may be in flight.
  void measure_baseline();  // the validation loss before the first step
  void save();              // unless this step is saved already
  void finish();

 private:
  JobData settle(Start& start);
  void choose_plan();
  int64_t settle_length(Start& start, const JobData& data);
  void open_data(JobData data, int64_t last_sample);
  bool await_first_batches();
  void load_state(const Start& start, StateParts parts, const std::string& weights,
                  const std::optional<BaseModel>& base);
  void claim_folder(const Start& start, const Resumption& resumption);
  void open_outputs(bool is_resume);
  void stop_if_requested();

  JobConfig config_;
  ProcessGroup& world_;
  RunFolder folder_;
  JobModel model_;
  std::unique_ptr<Device> device_;
  int64_t available_bytes_ = 0;  // on it, before anything was allocated
  std::unique_ptr<JobPlan> plan_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<DataLoader> loader_;
  std::unique_ptr<Validator> validator_;
  std::unique_ptr<MetricsLogger> metrics_;
  std::unique_ptr<Profiler> profiler_;
  std::unique_ptr<CheckpointManager> checkpoints_;
  Progress progress_;
  int64_t saved_step_ = -1;
};

}  // namespace titan
