#include "torchtitan_cpp/data/open_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// A disk or a network that falters is no refusal: the job may be restarted.
[[noreturn]] void throw_system_error(std::string_view verb, const std::string& path) {
  const bool may_pass = errno == EIO || errno == ESTALE || errno == ETIMEDOUT;
  const std::string cause = system_error_text();
  if (may_pass) fail("cannot {} {}: {}", verb, path, cause);
  refuse("cannot {} {}: {}", verb, path, cause);
}

}  // namespace

std::string system_error_text() { return std::generic_category().message(errno); }

OpenFile::OpenFile(std::string path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (!descriptor_) throw_system_error("open", path_);
}

int64_t OpenFile::size() const {
  struct stat status{};
  if (fstat(descriptor_.get(), &status) != 0) throw_system_error("read", path_);
  return status.st_size;
}

size_t OpenFile::read_at(int64_t offset, std::span<char> out) const {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = pread(descriptor_.get(), &out[done], out.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw_system_error("read", path_);
    if (count > 0) done += count;
  }
  return done;
}

std::string OpenFile::read_at(int64_t offset, size_t bytes) const {
  std::string content(bytes, '\0');
  content.resize(read_at(offset, std::span(content)));
  return content;
}

void OpenFile::write_at(int64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_.get(), &bytes[done], bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) throw_system_error("write", path_);
    if (count > 0) done += count;
  }
}

void OpenFile::sync() const {
  if (fsync(descriptor_.get()) != 0) throw_system_error("write", path_);
}

}  // namespace titan
