#include "torchtitan_cpp/train/run_folder.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPausedRun = "paused-run";

bool stays_inside(const fs::path& path) {
  const fs::path normal = path.lexically_normal();
  return normal.is_relative() && !normal.empty() && *normal.begin() != "." && *normal.begin() != "..";
}

bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

// A link would not find a relative target from its new place.
std::error_code move(const fs::path& from, const fs::path& to) {
  create_folder(to.parent_path());
  std::error_code error;
  if (fs::is_symlink(from) && fs::exists(from)) {
    fs::create_symlink(fs::canonical(from), to, error);
    if (!error) fs::remove(from, error);
  } else {
    fs::rename(from, to, error);
  }
  return error;
}

void move_or_refuse(const fs::path& from, const fs::path& to) {
  if (const std::error_code error = move(from, to)) {
    refuse("{} is another run's, and cannot be moved to {}: {}; choose another job.dump_folder",
           from.string(), to.string(), error.message());
  }
}

}  // namespace

RunFolder::RunFolder(const JobConfig& config)
    : root_(config.job.dump_folder),
      checkpoint_folder_(config.checkpoint.folder),
      checkpoints_(root_ / checkpoint_folder_, disk()) {
  for (const JobConfig& each : {JobConfig(), config}) {
    for (const std::string& name : {each.metrics.save_tb_folder, each.profiling.save_traces_folder,
                                    each.profiling.save_memory_snapshot_folder, each.comm.save_traces_folder,
                                    each.job.save_config_file}) {
      const fs::path path = (fs::path(name) / "").lexically_normal().parent_path();
      const bool holds_checkpoints = stays_inside(checkpoint_folder_.lexically_relative(path) / "x");
      if (stays_inside(path) && !holds_checkpoints) record_.push_back(path);
    }
  }
  // Last, so that a move that is cut short is taken up again.
  record_.insert(record_.end(), {"metrics.jsonl", "run.json"});
}

void RunFolder::lock() {
  if (lock_) return;
  create_folder(root_);
  lock_.emplace(root_, ".run-lock", "job.dump_folder");
}

// The other names are common ones, which someone's own files may have.
bool RunFolder::has_record() const {
  return fs::is_regular_file(root_ / "metrics.jsonl") || is_there(root_ / "run.json");
}

fs::path RunFolder::unused_subfolder() const {
  for (int number = 1;; ++number) {
    const std::string name = fmt::format("earlier-run-{}", number);
    if (!is_there(root_ / name) && !is_there(checkpoints_.path_of(name))) return root_ / name;
  }
}

void RunFolder::move_record(const fs::path& from, const fs::path& to) const {
  for (const fs::path& name : record_) {
    if (is_there(from / name) && !is_there(to / name)) move_or_refuse(from / name, to / name);
  }
}

void RunFolder::claim_to_resume() const {
  const fs::path paused = root_ / kPausedRun;
  if (!is_there(paused)) return;
  if (has_record()) {
    const fs::path aside = unused_subfolder();
    move_record(root_, aside);
    log_info("The record of the job that saved nothing is now in {}", aside.string());
  }
  move_record(paused, root_);
  std::error_code not_empty;
  fs::remove(paused, not_empty);
  if (not_empty) move_or_refuse(paused, unused_subfolder());
}

void RunFolder::claim_for_new_run() const {
  claim_to_resume();
  const std::vector<std::string> entries = checkpoints_.entries();
  if (!has_record() && entries.empty()) return;
  const fs::path aside = unused_subfolder();
  if (has_record()) move_record(root_, aside);
  // Checkpoints on another file system stay on it.
  fs::path target = aside / (stays_inside(checkpoint_folder_) ? checkpoint_folder_ : "checkpoint");
  for (const std::string& name : entries) {
    if (!move(checkpoints_.path_of(name), target / name)) continue;
    target = checkpoints_.path_of(aside.filename());
    move_or_refuse(checkpoints_.path_of(name), target / name);
  }
  log_info("The earlier run in {} is now in {}{}", root_.string(), aside.string(),
           entries.empty() ? "" : ", with its checkpoints in " + target.string());
}

void RunFolder::claim_without_saving() const {
  if (!has_record()) return;
  const bool may_be_resumed = !checkpoints_.steps().empty() && !is_there(root_ / kPausedRun);
  const fs::path aside = may_be_resumed ? root_ / kPausedRun : unused_subfolder();
  move_record(root_, aside);
  log_info("The record of the earlier run in {} is now in {}", root_.string(), aside.string());
}

}  // namespace titan
