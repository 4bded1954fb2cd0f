#include "torchtitan_cpp/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <random>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/file_descriptor.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

FileDescriptor open_or_refuse(const std::string& path, int flags) {
  FileDescriptor file(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!file) refuse("cannot open {}: {}", path, last_error());
  return file;
}

void write_and_sync(const std::string& path, std::string_view content) {
  const FileDescriptor file = open_or_refuse(path, O_WRONLY | O_CREAT | O_EXCL);
  while (!content.empty()) {
    const ssize_t written = write(file.get(), content.data(), content.size());
    if (written >= 0) {
      content.remove_prefix(written);
    } else if (errno != EINTR) {
      fail("cannot write {}: {}", path, last_error());
    }
  }
  if (fsync(file.get()) != 0) fail("cannot sync {}: {}", path, last_error());
}

}  // namespace

std::string read_file(const std::string& path) { return read_small_file(path, SIZE_MAX); }

std::string read_small_file(const std::string& path, size_t most_bytes) {
  const FileDescriptor file = open_or_refuse(path, O_RDONLY);
  std::string content;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    if (count > 0) {
      if (content.append(block.data(), count).size() > most_bytes)
        refuse("{} is larger than the limit of {}; is it the right file?", path, format_bytes(most_bytes));
    } else if (errno != EINTR) {
      refuse("cannot read {}: {}", path, last_error());
    }
  }
  return content;
}

void create_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) refuse("cannot create the folder {}: {}", path, error.message());
}

namespace {

void publish(const std::string& path, std::string_view content, bool replaces) {
  std::random_device random;
  const std::string draft = fmt::format("{}.{:08x}{:08x}.tmp", path, random(), random());
  try {
    write_and_sync(draft, content);
    // A file system without hard links gets the rename.
    if (!replaces && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST)) {
      unlink(draft.c_str());
    } else if (rename(draft.c_str(), path.c_str()) != 0) {
      fail("cannot create {}: {}", path, last_error());
    }
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace

void write_file_atomically(const std::string& path, std::string_view content) {
  publish(path, content, true);
}

void write_file_unless_present(const std::string& path, std::string_view content) {
  publish(path, content, false);
}

MappedFile::MappedFile(const std::string& path) {
  const FileDescriptor file = open_or_refuse(path, O_RDONLY);
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) refuse("{} is not a file", path);
  if (status.st_size == 0) return;
  void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) refuse("cannot map {}: {}", path, last_error());
  address_ = address;
  size_ = status.st_size;
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_);
}

}  // namespace titan
