#include "tests/saving/faulty_disk.h"

#include <filesystem>

namespace titan::testing {

namespace fs = std::filesystem;

class FaultyDisk::File final : public OutputFile {
 public:
  File(FaultyDisk& owner, const std::string& path)
      : owner_(&owner), path_(path), file_(disk().create_file(path)) {}

  // A write that fails has written part of its bytes.
  void append(std::string_view bytes) override {
    file_->append(bytes.substr(0, bytes.size() / 2));
    owner_->before_(path_);
    file_->append(bytes.substr(bytes.size() / 2));
  }

  void sync_and_close() override {
    owner_->before_(path_);
    const std::scoped_lock lock(owner_->mutex_);
    std::erase_if(owner_->unsynced_, [&](const Unsynced& entry) {
      return entry.change == Change::kContent && entry.path == path_;
    });
  }

 private:
  FaultyDisk* owner_;
  std::string path_;
  std::unique_ptr<OutputFile> file_;
};

std::unique_ptr<OutputFile> FaultyDisk::create_file(const std::string& path) {
  before_(path);
  const std::scoped_lock lock(mutex_);
  unsynced_.push_back({Change::kContent, path, ""});
  unsynced_.push_back({Change::kNewName, path, ""});
  return std::make_unique<File>(*this, path);
}

void FaultyDisk::create_folder(const std::string& path) {
  before_(path);
  const std::scoped_lock lock(mutex_);
  unsynced_.push_back({Change::kNewName, path, ""});
  disk().create_folder(path);
}

void FaultyDisk::sync_folder(const std::string& path) {
  before_(path);
  const std::scoped_lock lock(mutex_);
  std::erase_if(unsynced_, [&](const Unsynced& entry) {
    return entry.change != Change::kContent && fs::path(entry.path).parent_path() == path;
  });
}

void FaultyDisk::rename(const std::string& from, const std::string& to) {
  before_(from);
  const std::scoped_lock lock(mutex_);
  disk().rename(from, to);
  for (Unsynced& entry : unsynced_) {
    if (entry.path.starts_with(from + "/")) entry.path.replace(0, from.size(), to);
  }
  unsynced_.push_back({Change::kRename, to, from});
}

void FaultyDisk::remove(const std::string& path) {
  before_(path);
  disk().remove(path);
}

void FaultyDisk::cut_power(bool renames_survive) {
  for (const Unsynced& entry : unsynced_) {
    if (entry.change == Change::kContent && fs::exists(entry.path)) fs::resize_file(entry.path, 0);
    if (entry.change == Change::kNewName) fs::remove_all(entry.path);
  }
  for (; !unsynced_.empty(); unsynced_.pop_back()) {
    const Unsynced& entry = unsynced_.back();
    if (entry.change == Change::kRename && !renames_survive && fs::exists(entry.path)) {
      fs::rename(entry.path, entry.old_path);
    }
  }
}

}  // namespace titan::testing
