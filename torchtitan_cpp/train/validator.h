// The loss on held-out data. Every validation reads that data from its beginning, unshuffled, and at most
// once.
#pragma once

#include <optional>

#include "torchtitan_cpp/data/data_loader.h"
#include "torchtitan_cpp/train/engine.h"
#include "torchtitan_cpp/train/job_model.h"

namespace titan {

class Validator {
 public:
  // Refuses data that is missing. Talks to no other rank. The arguments outlive it.
  Validator(const JobPlan& plan, const JobModel& model, ProcessGroup& world);

  // Waits for the first batch, and refuses data that is damaged or shorter than a sample. False if a stop
  // signal ends the wait. Collective.
  [[nodiscard]] bool check_data();

  bool is_due(int64_t step) const;

  // The mean over all tokens read; nothing if a stop signal cuts it short. Collective, with no step in
  // flight.
  std::optional<double> measure_loss(Engine& engine);

 private:
  const JobPlan& plan_;
  const JobConfig::Validation& options_;
  ProcessGroup& world_;
  DocumentMarks marks_;
  DataLoader loader_;
  bool has_logged_size_ = false;
};

}  // namespace titan
