// Which checkpoint a job starts from, if any.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/checkpoint.h"
#include "torchtitan_cpp/checkpoint/checkpoint_folder.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan {

struct Start {
  JobConfig config;                        // the job's, with the defaults that its run began with
  std::unique_ptr<Checkpoint> checkpoint;  // null for random or Hugging Face weights
  bool is_resume = false;                  // it is one of the run's own
  std::optional<JobConfig> saved_config;   // if the job takes more than the weights
  std::vector<std::string> excluded;       // checkpoint.exclude_from_loading, unless that has been done
  std::vector<std::string> damaged;        // the names of newer checkpoints that were passed over

  // The job has nothing left to train.
  bool is_finished() const { return is_resume && checkpoint->index().progress.step >= config.training.steps; }
};

// The run's newest good checkpoint or checkpoint.load_step, or else checkpoint.initial_load_path. Verifies
// the files, and changes none. Collective.
Start find_start(const JobConfig& config, const CheckpointFolder& folder, ProcessGroup& world);

}  // namespace titan
