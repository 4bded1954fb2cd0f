// The dump folder holds one run at a time. Another run's files are moved aside, never replaced or added to.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/checkpoint_folder.h"
#include "torchtitan_cpp/config/job_config.h"

namespace titan {

// Only rank 0 changes anything.
class RunFolder {
 public:
  explicit RunFolder(const JobConfig& config);

  const CheckpointFolder& checkpoints() const { return checkpoints_; }
  bool exists() const { return std::filesystem::exists(root_); }

  // Creates the folder, and keeps other jobs out of it.
  void lock();

  // Whether it holds some run's metrics, traces or the like.
  bool has_record() const;

  // Each makes the folder this job's. Call one once nothing is left to refuse.
  void claim_to_resume() const;
  void claim_for_new_run() const;
  // The run that is here keeps its checkpoints, and gets its record back when it is resumed.
  void claim_without_saving() const;

 private:
  std::filesystem::path unused_subfolder() const;
  void move_record(const std::filesystem::path& from, const std::filesystem::path& to) const;

  std::filesystem::path root_;
  std::filesystem::path checkpoint_folder_;  // as the option has it
  CheckpointFolder checkpoints_;
  std::vector<std::filesystem::path> record_;  // from the root
  std::optional<FolderLock> lock_;
};

}  // namespace titan
