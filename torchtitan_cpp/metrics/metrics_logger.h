// What a logged step leaves behind: a line of the log, a line of metrics.jsonl, and scalars for TensorBoard
// and W&B.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/metrics/wandb_logger.h"
#include "torchtitan_cpp/runtime/program.h"

namespace titan {

struct RunFacts {
  int64_t first_step = 1;   // of this launch
  int64_t tokens_seen = 0;  // before it
  double flops_per_token = 0;
  double peak_flops = 0;          // of one device; 0 when unknown, and then no MFU is shown
  int64_t peak_memory_bytes = 0;  // the largest rank's
  int64_t own_memory_bytes = 0;
  int64_t available_bytes = 0;     // to this rank, before it allocated
  std::string tensorboard_folder;  // from tensorboard_folder()
  std::string wandb_run;
  std::vector<std::string> corpora;  // their names
};

struct CorpusMetrics {
  int64_t tokens = 0;
  int64_t labels = 0;
  double loss_sum = 0;
};

// By the sets' names, of which the first may be empty.
using ValidationLosses = std::vector<std::pair<std::string, double>>;

struct StepMetrics {
  int64_t step = 0;
  int64_t tokens = 0;  // of the whole job, without padding
  int64_t labels = 0;
  std::vector<CorpusMetrics> corpora;  // of a mixture
  double loss = 0;
  double own_loss = 0;  // the mean over this rank's tokens; 0 on a stage that has no loss
  double grad_norm = 0;
  double lr = 0;
  double seconds = 0;  // since the step before it ended
  Traffic traffic;
  // Of a model with experts.
  double aux_loss = 0;
  std::map<int, double> imbalance;  // by layer
  bool was_repeated = false;
  bool was_roomy = false;
};

// The steps since the last line.
struct LossWindow {
  int64_t steps = 0;
  int64_t labels = 0;
  double sum = 0;  // over those
};

class MetricsLogger {
 public:
  // Talks to no other rank. Appends to metrics.jsonl.
  MetricsLogger(const JobConfig& config, ProcessGroup& world, RunFacts facts, LossWindow resumed = {});

  // Adds to how long the host waited for a step's batch, before that step's record().
  void record_loading(int64_t step, double seconds) { loading_seconds_[step] += seconds; }

  // Call just before record() of the same step. That step is then logged, with the loss in its one line.
  void record_validation(int64_t step, ValidationLosses losses);

  // Of the starting weights. In metrics.jsonl, whose steps begin at 1, it joins the first line.
  void record_baseline(ValidationLosses losses);

  // Logs the first step, the last, and every metrics.log_freq-th. Collective.
  void record(const StepMetrics& metrics);

  // Logs the latest step, unless that has been done. Collective.
  void flush();

  // Once the run is complete. May wait a while for W&B.
  void finish();

  const LossWindow& window() const { return window_; }

 private:
  // The part of the window that this launch ran.
  struct Stretch {
    int64_t steps = 0;
    int64_t tokens = 0;
    std::vector<CorpusMetrics> corpora;
    double seconds = 0;
    double loading_seconds = 0;
    double largest_own_loss = 0;
    int64_t repeated_steps = 0;
    int64_t roomy_steps = 0;
  };

  double mean_loss() const { return window_.sum / static_cast<double>(window_.labels); }
  double tokens_per_second() const;
  double flops_per_device() const;
  void write_line();
  void write_events();
  void write_scalars(int64_t step, const std::vector<TaggedValue>& values);
  void log_line() const;

  ProcessGroup& world_;
  RunFacts facts_;
  JobConfig::Metrics options_;
  bool colours_;
  int64_t last_step_;
  std::string path_;
  std::optional<EventFile> events_;
  std::optional<WandbLogger> wandb_;
  std::map<int64_t, double> loading_seconds_;  // by step
  StepMetrics latest_;
  int64_t validated_step_ = -1;
  ValidationLosses validation_losses_;
  ValidationLosses baseline_;  // until it is written
  LossWindow window_;
  Stretch stretch_;
};

}  // namespace titan
