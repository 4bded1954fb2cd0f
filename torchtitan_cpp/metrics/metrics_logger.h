// The log line and the line of metrics.jsonl for each logged step.
#pragma once

#include <cstdint>
#include <fstream>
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

class MetricsLogger {
 public:
  // Starts the clock. An earlier run's metrics.jsonl is kept as metrics.N.jsonl.
  MetricsLogger(const JobConfig& config, const RunFacts& facts);

  // Logs the first step, the last, and every metrics.log_freq-th.
  void record(const StepMetrics& metrics);

 private:
  void write_line(const StepMetrics& metrics, double tokens_per_second);
  void log_line(const StepMetrics& metrics, double tokens_per_second) const;

  RunFacts facts_;
  JobConfig::Metrics options_;
  int64_t last_step_;
  std::string path_;
  std::ofstream file_;
  // Since the last line.
  Stopwatch clock_;
  int64_t steps_ = 0;
  double loss_sum_ = 0;
};

}  // namespace titan
