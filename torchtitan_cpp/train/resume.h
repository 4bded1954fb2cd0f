// Where a run starts: which checkpoint, and what it takes from it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/checkpoint_folder.h"
#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/train/saved_state.h"

namespace titan {

struct Start {
  std::unique_ptr<Checkpoint> checkpoint;  // null for random or Hugging Face weights
  bool is_resume = false;                  // it is one of the run's own
  StateParts parts{false, false};          // to load from it
  Progress progress;
};

// The run's newest good checkpoint or checkpoint.load_step, or else checkpoint.initial_load_path. `folder` is
// null while checkpoints are off. Verifies the files, and sets damaged checkpoints aside. Collective.
Start find_start(const JobPlan& plan, const CheckpointFolder* folder, ProcessGroup& world);

// The job's data, as a checkpoint records it.
DataSource describe_data(const std::vector<Dataset>& corpora, const JobPlan& plan);

}  // namespace titan
