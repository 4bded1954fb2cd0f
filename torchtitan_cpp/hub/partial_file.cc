#include "torchtitan_cpp/hub/partial_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <random>
#include <system_error>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan {
namespace {

std::string system_reason() { return std::generic_category().message(errno); }

int open_or_create(const std::string& path) {
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) refuse("cannot create {}: {}", path, system_reason());
  return file;
}

bool still_has_name(int file, const std::string& path) {
  struct stat held{};
  struct stat named{};
  return fstat(file, &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

void write_at(int file, std::string_view bytes, int64_t offset, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail("cannot write {}: {}", path, system_reason());
    bytes.remove_prefix(written);
    offset += written;
  }
}

}  // namespace

void pause_download(double seconds, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                         [] { return false; });
  if (stop.stop_requested()) fail("the download was stopped");
}

PartialFile::PartialFile(std::string path, const std::stop_token& stop)
    : path_(std::move(path)), draft_(path_ + ".part"), lock_path_(path_ + ".lock") {
  if (lock(stop)) {
    std::array<char, 1024> identity{};
    const ssize_t length = pread(lock_.get(), identity.data(), identity.size(), 0);
    if (length > 0) identity_.assign(identity.data(), length);
  } else {
    // Each process then downloads a draft of its own.
    unlink(std::exchange(lock_path_, "").c_str());
    std::random_device random;
    draft_ = fmt::format("{}.{:08x}{:08x}.part", path_, random(), random());
  }
  file_ = FileDescriptor(open_or_create(draft_));
  size_ = lseek(file_.get(), 0, SEEK_END);
}

PartialFile::~PartialFile() {
  if (size_ == 0 || lock_path_.empty()) {
    unlink(draft_.c_str());
    unlink(lock_path_.c_str());
  }
}

bool PartialFile::lock(const std::stop_token& stop) {
  for (bool has_waited = false;; lock_.close()) {
    lock_ = FileDescriptor(open_or_create(lock_path_));
    while (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) return false;
      if (!std::exchange(has_waited, true)) log_info("Waiting for another process to download {}", path_);
      pause_download(0.1, stop);
    }
    if (still_has_name(lock_.get(), lock_path_)) return true;  // else its last holder removed it
  }
}

// The bytes go first, so that a crash never leaves them under another identity.
void PartialFile::restart(const std::string& identity) {
  if (ftruncate(file_.get(), 0) != 0 || ftruncate(lock_.get(), 0) != 0)
    fail("cannot empty {}: {}", draft_, system_reason());
  size_ = 0;
  identity_ = identity;
  write_at(lock_.get(), identity, 0, lock_path_);
}

void PartialFile::append(std::string_view bytes) {
  write_at(file_.get(), bytes, size_, draft_);
  size_ += std::ssize(bytes);
}

void PartialFile::publish() {
  if (fsync(file_.get()) != 0) fail("cannot sync {}: {}", draft_, system_reason());
  // Where locks hold only within a host, another host may have published this same draft.
  if (rename(draft_.c_str(), path_.c_str()) != 0 && !still_has_name(file_.get(), path_)) {
    fail("cannot create {}: {}", path_, system_reason());
  }
  size_ = 0;
}

}  // namespace titan
