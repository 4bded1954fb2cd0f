// The training loop.
#pragma once

#include <functional>
#include <memory>

#include "torchtitan_cpp/data/data_loader.h"
#include "torchtitan_cpp/metrics/metrics_logger.h"
#include "torchtitan_cpp/train/engine.h"

namespace titan {

using DeviceOpener = std::function<std::unique_ptr<Device>(std::string_view choice, const DeviceOptions&)>;

// Both calls are collective. What is wrong with the user's input is a SharedFailure; any other exception is
// one rank's own, and the caller must abort the job.
class Trainer {
 public:
  Trainer(JobConfig config, ProcessGroup& world, const DeviceOpener& open_device,
          FlightRecorder* recorder = nullptr);

  void train();

 private:
  void plan(const DeviceOpener& open_device);
  void load_weights();
  void open_outputs(int64_t peak_memory_bytes);
  std::vector<int32_t> next_batch();
  void finish_step();
  [[noreturn]] void stop_for_divergence(const StepResult& result);

  JobConfig config_;
  ProcessGroup& world_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<JobPlan> plan_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<DataLoader> loader_;
  std::unique_ptr<MetricsLogger> metrics_;
  bool finished_a_step_ = false;
};

}  // namespace titan
