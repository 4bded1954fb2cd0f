// The loss on held-out data. Every validation reads each set from its beginning, unshuffled, and at most
// once.
#pragma once

#include <deque>
#include <optional>

#include "torchtitan_cpp/data/data_loader.h"
#include "torchtitan_cpp/metrics/metrics_logger.h"
#include "torchtitan_cpp/train/engine.h"
#include "torchtitan_cpp/train/job_model.h"

namespace titan {

// For reading `data` at the sizes of [validation].
LoaderOptions held_out_loading(Dataset data, const JobPlan& plan, const JobModel& model, int local_ranks);

// Adds up the losses of held-out batches.
class LossTally {
 public:
  // `samples` is this data-parallel rank's part, of which the first `tokens` count. Collective.
  void add(Engine& engine, std::vector<int32_t> samples, int64_t tokens);

  // Of all ranks. Collective.
  int64_t labels(const ParallelDims& dims, ProcessGroup& world) const;
  double sum() const { return sum_; }

 private:
  double sum_ = 0;
  int64_t own_labels_ = 0;
};

class Validator {
 public:
  // Talks to no other rank. The other arguments outlive it.
  Validator(std::vector<ValidationSet> sets, const JobPlan& plan, const JobModel& model, ProcessGroup& world);

  // Waits for the first batches, and refuses data that is damaged or shorter than a sample. False if a stop
  // signal ends the wait. Collective.
  [[nodiscard]] bool check_data();

  bool is_due(int64_t step) const;

  // Each set's mean over its labels; none if a stop signal cuts it short. Collective, with no step in flight.
  ValidationLosses measure_losses(Engine& engine);

 private:
  std::optional<double> measure_loss(Engine& engine, DataLoader& loader);

  const JobPlan& plan_;
  const JobConfig::Validation& options_;
  ProcessGroup& world_;
  std::vector<std::string> names_;
  std::deque<DataLoader> loaders_;
  bool has_logged_sizes_ = false;
};

}  // namespace titan
