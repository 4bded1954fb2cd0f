#include "torchtitan_cpp/checkpoint/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan {
namespace {

std::string reason(int error = errno) { return std::generic_category().message(error); }

class DiskFile final : public OutputFile {
 public:
  DiskFile(std::string path, int flags)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    if (!descriptor_) fail("cannot open {}: {}", path_, reason());
  }

  void append(std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_.get(), bytes.data(), bytes.size());
      if (written >= 0) {
        bytes.remove_prefix(written);
      } else if (errno != EINTR) {
        fail("cannot write {}: {}", path_, reason());
      }
    }
  }

  // EINVAL comes from a file system that has no such thing as syncing a folder.
  void sync_and_close() override {
    if (fsync(descriptor_.get()) != 0 && errno != EINVAL) fail("cannot sync {}: {}", path_, reason());
    if (!descriptor_.close()) fail("cannot close {}: {}", path_, reason());
  }

 private:
  std::string path_;
  FileDescriptor descriptor_;
};

class Disk final : public FileSystem {
 public:
  std::unique_ptr<OutputFile> create_file(const std::string& path) override {
    return std::make_unique<DiskFile>(path, O_WRONLY | O_CREAT | O_EXCL);
  }

  void create_folder(const std::string& path) override {
    if (mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) fail("cannot create {}: {}", path, reason());
  }

  void sync_folder(const std::string& path) override {
    DiskFile(path, O_RDONLY | O_DIRECTORY).sync_and_close();
  }

  void rename(const std::string& from, const std::string& to) override {
    if (std::rename(from.c_str(), to.c_str()) != 0) fail("cannot rename {} to {}: {}", from, to, reason());
  }

  void remove(const std::string& path) override {
    if (std::remove(path.c_str()) != 0) fail("cannot remove {}: {}", path, reason());
  }
};

}  // namespace

FileSystem& disk() {
  static Disk instance;
  return instance;
}

FolderLock::FolderLock(const std::string& folder, const std::string& name, std::string_view option)
    : descriptor_(open((folder + "/" + name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (!descriptor_) refuse("{}: cannot write to {}: {}", option, folder, reason());
  if (flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return;
  if (errno == EWOULDBLOCK) {
    refuse("another job is writing to {}; stop it, or choose another {}", folder, option);
  }
  log_warning("cannot lock {} ({}), so nothing keeps a second job from saving there", folder, reason());
}

}  // namespace titan
