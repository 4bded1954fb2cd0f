// What a job takes from the checkpoint that it starts from, and how it differs from the job that saved that.
#pragma once

#include <vector>

#include "torchtitan_cpp/train/find_start.h"
#include "torchtitan_cpp/train/job_model.h"
#include "torchtitan_cpp/train/saved_state.h"

namespace titan {

struct Resumption {
  StateParts parts{false, false};  // to load
  Progress progress;
  bool alters_curve = false;
};

// `config` is located.
ModelOrigin origin_of(const Start& start, const JobConfig& config);

// Logs each change, and refuses those that the run cannot take. Changes none of its files, but may tokenize.
Resumption plan_resumption(const Start& start, const JobPlan& plan, const JobModel& model,
                           const std::vector<Dataset>& corpora);

// Sets damaged checkpoints aside, and marks those that this job must not delete.
void protect_checkpoints(const Start& start, const Resumption& resumption, const CheckpointFolder& folder);

Sampling sampling_of(const JobPlan& plan);

}  // namespace titan
