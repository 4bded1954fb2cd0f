// The log line and the line of metrics.jsonl for each logged step.
#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/runtime/program.h"

namespace titan {

struct RunFacts {
  int ranks = 1;
  bool writes_file = true;
  int64_t tokens_per_step = 0;  // of the whole job
  double flops_per_token = 0;
  double peak_flops = 0;  // of one device; 0 when unknown, and then no MFU is shown
  int64_t peak_memory_bytes = 0;
};

struct StepMetrics {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  Traffic traffic;
};

// The steps since the last line.
struct LossWindow {
  int64_t steps = 0;
  double sum = 0;
};

class MetricsLogger {
 public:
  // Starts the clock. A resumed run appends to metrics.jsonl; a new one keeps the old file as
  // metrics.N.jsonl.
  MetricsLogger(const JobConfig& config, const RunFacts& facts, std::optional<LossWindow> resumed = {});

  // Logs the first step, the last, and every metrics.log_freq-th.
  void record(const StepMetrics& metrics);

  // Call just before record() of the same step. That step is then logged, with the loss in its one line.
  void record_validation(int64_t step, double loss);

  // Logs the latest step, unless that has been done.
  void flush();

  const LossWindow& window() const { return window_; }

 private:
  void write_line(const StepMetrics& metrics, double tokens_per_second);
  void log_line(const StepMetrics& metrics, double tokens_per_second) const;

  RunFacts facts_;
  JobConfig::Metrics options_;
  int64_t last_step_;
  std::string path_;
  std::ofstream file_;
  StepMetrics latest_;
  int64_t validated_step_ = -1;
  double validation_loss_ = 0;
  LossWindow window_;
  Stopwatch clock_;
  int64_t clocked_steps_ = 0;
};

}  // namespace titan
