#include "torchtitan_cpp/data/file_head.h"

#include <algorithm>

namespace titan {

bool FileHead::suits(const DataFile& file) {
  constexpr int64_t kLeastBytes = int64_t{32} << 20;
  return file.bytes >= kLeastBytes && !file.has_examples && !file.fetch &&
         file.format != DataFormat::kArchive && file.format != DataFormat::kTokenFile;
}

FileHead::FileHead(DataFile file, TokenOptions options, const Tokenizer& tokenizer)
    : source_(std::move(file)),
      options_(std::move(options)),
      thread_([this, &tokenizer](const std::stop_token& stop) { tokenize(tokenizer, stop); }) {
  set_size(kMostTokens);
}

void FileHead::tokenize(const Tokenizer& tokenizer, const std::stop_token& stop) {
  const auto keep = [&](std::span<const int32_t> ids, double /*fraction*/) {
    std::unique_lock lock(mutex_);
    made_.insert(made_.end(), ids.begin(), ids.end());
    changed_.notify_all();
    if (!changed_.wait(lock, stop, [&] { return wanted_ > std::ssize(made_); })) throw Cancelled();
  };
  const auto end = [&] {
    const std::scoped_lock lock(mutex_);
    has_ended_ = true;
    changed_.notify_all();
  };
  try {
    encode_file(source_, options_, tokenizer, {.stop = stop}, keep);
    end();
  } catch (const std::exception&) {
    end();
  }
}

bool FileHead::reach(int64_t count, const std::stop_token& stop) {
  if (count > kMostTokens) return false;
  std::unique_lock lock(mutex_);
  wanted_ = count;
  if (std::ssize(made_) < count) changed_.notify_all();
  changed_.wait(lock, stop, [&] { return has_ended_ || std::ssize(made_) >= count; });
  return std::ssize(made_) >= count;
}

void FileHead::read(int64_t first, std::span<int32_t> out) const {
  const std::scoped_lock lock(mutex_);
  check(first + std::ssize(out) <= std::ssize(made_), "tokens of {} are read before they are made",
        source_.path);
  std::copy_n(made_.begin() + first, out.size(), out.begin());
}

}  // namespace titan
