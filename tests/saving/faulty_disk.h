// The real disk, with a hook before each operation and a record of what a power cut would lose.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/file_system.h"

namespace titan::testing {

class FaultyDisk final : public FileSystem {
 public:
  // `before` may throw or wait. It is called from every rank's thread.
  explicit FaultyDisk(std::function<void(const std::string& path)> before) : before_(std::move(before)) {}

  std::unique_ptr<OutputFile> create_file(const std::string& path) override;
  void create_folder(const std::string& path) override;
  void sync_folder(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;

  // The worst that may happen: unsynced content and new names go, and deletions stay. A rename that was not
  // synced may have happened or not.
  void cut_power(bool renames_survive);

 private:
  class File;

  enum class Change : uint8_t { kContent, kNewName, kRename };
  struct Unsynced {
    Change change;
    std::string path;
    std::string old_path;
  };

  std::function<void(const std::string&)> before_;
  std::mutex mutex_;
  std::vector<Unsynced> unsynced_;
};

}  // namespace titan::testing
