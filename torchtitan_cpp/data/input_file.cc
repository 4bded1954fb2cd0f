#include "torchtitan_cpp/data/input_file.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

constexpr unsigned kBlockBytes = 1U << 16U;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

InputFile::InputFile(const std::string& path, int64_t offset)
    : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose), offset_(offset) {
  if (file_ == nullptr) refuse("cannot open {}: {}", path, last_error());
  gzbuffer(file_.get(), kBlockBytes);
  if (offset == 0) return;
  // zlib seeks in a plain file, instead of reading through it, only once it has looked at the first bytes.
  static_cast<void>(gzdirect(file_.get()));
  // Reading the byte before `offset` proves that the file reaches it.
  if (gzseek(file_.get(), offset - 1, SEEK_SET) < 0 || !fill()) {
    refuse("{} ends before byte {}, where reading should resume; has it changed?", path, offset);
  }
  begin_ = 1;
}

bool InputFile::fill() {
  buffer_.erase(0, begin_);
  begin_ = 0;
  const size_t held = buffer_.size();
  buffer_.resize(held + kBlockBytes);
  const int count = gzread(file_.get(), &buffer_[held], kBlockBytes);
  buffer_.resize(held + std::max(count, 0));
  int status = Z_OK;
  gzerror(file_.get(), &status);
  // Newer versions of zlib report this only beside the last bytes, and forget it at the next read.
  cut_short_ = cut_short_ || status == Z_BUF_ERROR;
  if (count > 0) return true;

  if (status == Z_ERRNO) refuse("cannot read {}: {}", path_, last_error());
  if (cut_short_) refuse("{} is cut short: its gzip stream does not end; copy it again", path_);
  if (status != Z_OK) refuse("{} is damaged: its gzip stream is corrupt; copy it again", path_);
  return false;
}

std::string_view InputFile::peek(size_t bytes) {
  while (buffered().size() < bytes && fill()) {
  }
  return buffered().substr(0, bytes);
}

std::string_view InputFile::peek_line() {
  for (size_t searched = 0;;) {
    const size_t newline = buffered().find('\n', searched);
    if (newline != std::string_view::npos) return buffered().substr(0, newline + 1);
    searched = buffered().size();
    if (!fill()) return buffered();
  }
}

void InputFile::consume(size_t bytes) {
  begin_ += bytes;
  offset_ += static_cast<int64_t>(bytes);
}

}  // namespace titan
