// Saves a run.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/train/resume.h"
#include "torchtitan_cpp/train/saved_state.h"

namespace titan {

// Every call but is_due() is collective, and however slow the disk is, none trips the timeout. A save that
// fails is a SharedFailure. With checkpoints off, none saves.
class CheckpointManager {
 public:
  // Locks the folder. The plan and the group outlive it.
  CheckpointManager(const JobPlan& plan, ProcessGroup& world, FileSystem& files = disk());

  // Refuses a folder that cannot hold one checkpoint, or that some host does not share.
  void check_room();

  // Call it once. The device and the executor outlive it. `resumed_step` is the one that the run resumes
  // from, or -1.
  void prepare_to_save(Device& device, Executor& executor, const JobModel& model, bool has_tokenizer,
                       int64_t resumed_step, const std::optional<BaseModel>& base = {});

  bool saves() const { return saves_; }

  // This rank's opinion. Save after the step if any rank's is true.
  bool is_due(int64_t step);

  // With no step in flight. Under checkpoint.async_mode it returns once the state has been copied.
  void save(const Progress& progress);

  // Returns once the last save is safe.
  void wait();

  // Writes the weights beside the last step's checkpoint, in the forms that the options ask for.
  void export_last_step(const Progress& progress);

 private:
  Manifest manifest_for(const Progress& progress, StateParts parts) const;
  void write(const std::string& name, const Progress& progress, StateParts parts,
             const std::vector<OutputTensor>& tensors);
  void write_step(const Progress& progress, const std::vector<OutputTensor>& tensors);
  void export_to_hugging_face(const std::string& name, int64_t step);
  void check_sharing();
  void discard_draft_on_failure(const std::string& name, const std::function<void()>& work);

  const JobPlan& plan_;
  const JobConfig::Checkpoint& options_;
  FileSystem& files_;
  bool saves_;
  // A group of its own, on which a background save talks while the trainer uses the job's.
  std::unique_ptr<ProcessGroup> group_;
  CheckpointFolder folder_;
  std::optional<FolderLock> lock_;
  Executor* executor_ = nullptr;

  // On rank 0.
  Manifest unchanging_;
  std::vector<std::vector<BlockToSave>> blocks_by_rank_;

  int64_t newest_step_ = -1;  // that the run resumed from, or saved
  bool has_saved_ = false;
  Stopwatch since_save_;
  std::optional<Snapshot> snapshot_;
  std::atomic<bool> background_failed_ = false;
  std::future<void> background_;  // last, so that it ends before what it uses
};

}  // namespace titan
