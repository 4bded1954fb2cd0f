// The folder of a run's checkpoints. A save is written as a hidden draft and renamed once it is safe, and an
// old one is renamed before it is deleted, so whatever is named step-N is complete.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/file_system.h"

namespace titan {

// A checkpoint that has this file is never deleted. The file says why.
inline constexpr const char* kKeepFile = "KEEP";

// Any rank may create a draft. The other changes are for the one that holds the FolderLock.
class CheckpointFolder {
 public:
  CheckpointFolder(std::string path, FileSystem& files);

  // "step-12"
  static std::string name_of(int64_t step);

  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const { return path_ + "/" + name; }

  // Of the checkpoints here, damaged or not, oldest first. The folder need not exist.
  std::vector<int64_t> steps() const;

  // Of what is named like a checkpoint but is not one of ours.
  std::vector<int64_t> foreign_steps() const;

  // The names of all that a run has put here: its steps, oldest first, last of all.
  std::vector<std::string> entries() const;

  // Returns the folder in which to write.
  std::string create_draft(const std::string& name) const;

  // The draft and its files must have been synced. What had the name before is set aside.
  void publish(const std::string& name) const;

  // Renames to <why>-<name>, which nothing loads or deletes.
  void set_aside(const std::string& name, const std::string& why) const;

  // Sets aside the checkpoints after `step`: they belong to a history that the run has left.
  void supersede_after(int64_t step) const;

  // Marks a checkpoint or a draft, at `path`, as one to keep.
  void keep(const std::string& path, const std::string& reason) const;

  // Deletes all but the `latest` newest; 0 keeps all. Spares a checkpoint to which a file has been added,
  // such as kKeepFile, and a link.
  void prune(int64_t latest) const;

  // What interrupted saves and deletions left.
  void remove_leftovers() const;

 private:
  void remove_tree(const std::string& path) const;

  std::string path_;
  FileSystem* files_;
};

}  // namespace titan
