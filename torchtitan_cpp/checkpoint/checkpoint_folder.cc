#include "torchtitan_cpp/checkpoint/checkpoint_folder.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/checkpoint/checkpoint.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

const std::string kStep = "step-";
const std::string kDraft = ".draft-";
const std::string kTrash = ".trash-";

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  if (!fs::exists(folder)) return names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  return names;
}

// -1 for any other name than step-N.
int64_t step_of(const std::string& name) {
  int64_t step = -1;
  if (name.starts_with(kStep)) std::from_chars(name.data() + kStep.size(), name.data() + name.size(), step);
  return name == CheckpointFolder::name_of(step) ? step : -1;
}

}  // namespace

CheckpointFolder::CheckpointFolder(std::string path, FileSystem& files)
    : path_(std::move(path)), files_(&files) {}

std::string CheckpointFolder::name_of(int64_t step) { return kStep + std::to_string(step); }

std::vector<int64_t> CheckpointFolder::steps() const {
  std::vector<int64_t> steps;
  for (const std::string& name : names_in(path_)) {
    if (step_of(name) >= 0 && is_checkpoint(path_of(name))) steps.push_back(step_of(name));
  }
  std::ranges::sort(steps);
  return steps;
}

std::vector<int64_t> CheckpointFolder::foreign_steps() const {
  std::vector<int64_t> steps;
  for (const std::string& name : names_in(path_)) {
    if (step_of(name) >= 0 && !is_checkpoint(path_of(name))) steps.push_back(step_of(name));
  }
  std::ranges::sort(steps);
  return steps;
}

std::vector<std::string> CheckpointFolder::entries() const {
  std::vector<std::string> names = names_in(path_);
  std::erase_if(names, [](const std::string& name) {
    return !name.starts_with(kStep) && !name.starts_with("superseded-" + kStep) &&
           !name.starts_with("damaged-" + kStep);
  });
  std::ranges::sort(names, {}, step_of);
  return names;
}

std::string CheckpointFolder::create_draft(const std::string& name) const {
  std::string draft = path_of(kDraft + name);
  files_->create_folder(draft);
  return draft;
}

void CheckpointFolder::publish(const std::string& name) const {
  if (fs::exists(fs::symlink_status(path_of(name)))) set_aside(name, "superseded");
  files_->rename(path_of(kDraft + name), path_of(name));
  files_->sync_folder(path_);
}

void CheckpointFolder::set_aside(const std::string& name, const std::string& why) const {
  std::string aside = fmt::format("{}-{}", why, name);
  for (int number = 2; fs::exists(fs::symlink_status(path_of(aside))); ++number) {
    aside = fmt::format("{}-{}.{}", why, name, number);
  }
  files_->rename(path_of(name), path_of(aside));
  files_->sync_folder(path_);
  log_warning("{} is now {}", path_of(name), aside);
}

void CheckpointFolder::supersede_after(int64_t step) const {
  for (const int64_t later : steps()) {
    if (later > step) set_aside(name_of(later), "superseded");
  }
}

void CheckpointFolder::keep(const std::string& path, const std::string& reason) const {
  if (fs::exists(fs::path(path) / kKeepFile)) return;
  write_synced(*files_, fs::path(path) / kKeepFile, reason + '\n');
  files_->sync_folder(path);
}

void CheckpointFolder::prune(int64_t latest) const {
  if (latest == 0) return;
  const std::vector<int64_t> all = steps();
  for (int64_t i = 0; i < std::ssize(all) - latest; ++i) {
    const std::string name = name_of(all[i]);
    if (fs::is_symlink(path_of(name)) || !holds_only_a_checkpoint(path_of(name))) continue;
    files_->rename(path_of(name), path_of(kTrash + name));
    files_->sync_folder(path_);
    remove_tree(path_of(kTrash + name));
  }
}

void CheckpointFolder::remove_leftovers() const {
  for (const std::string& name : names_in(path_)) {
    if (name.starts_with(kDraft + kStep) || name.starts_with(kTrash + kStep)) remove_tree(path_of(name));
  }
}

void CheckpointFolder::remove_tree(const std::string& path) const {
  if (fs::is_directory(fs::symlink_status(path))) {
    for (const std::string& name : names_in(path)) files_->remove(fs::path(path) / name);
  }
  files_->remove(path);
}

}  // namespace titan
