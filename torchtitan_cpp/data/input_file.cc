#include "torchtitan_cpp/data/input_file.h"

#include <fcntl.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan {

// Of any number of streams, one after another.
class Decompressor {
 public:
  Decompressor() = default;
  virtual ~Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  // Takes from the front of `in`, and returns the bytes written.
  virtual size_t run(std::string_view& in, std::span<char> out) = 0;
  virtual bool is_between_streams() const = 0;
};

namespace {

constexpr size_t kBlockBytes = size_t{1} << 16;

class Gzip final : public Decompressor {
 public:
  Gzip() { check(inflateInit2(&stream_, MAX_WBITS + 16) == Z_OK, "cannot start zlib"); }
  ~Gzip() override { inflateEnd(&stream_); }

  size_t run(std::string_view& in, std::span<char> out) override {
    if (ended_) {
      in.remove_prefix(std::min(in.find_first_not_of('\0'), in.size()));  // padding, which gzip allows
      if (in.empty()) return 0;
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = in.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      refuse("the gzip stream is corrupt ({}); copy the file again",
             stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    ended_ = status == Z_STREAM_END;
    in.remove_prefix(in.size() - stream_.avail_in);
    return out.size() - stream_.avail_out;
  }

  bool is_between_streams() const override { return ended_; }

 private:
  z_stream stream_{};
  bool ended_ = false;
};

class Zstd final : public Decompressor {
 public:
  Zstd() {
    constexpr int kLongestWindowLog = 31;  // zstd --long=31
    check(context_ != nullptr, "cannot start zstd");
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, kLongestWindowLog);
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  size_t run(std::string_view& in, std::span<char> out) override {
    if (ended_ && in.empty()) return 0;
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &output, &input);
    if (ZSTD_isError(status) != 0) {
      refuse("the zstd stream is corrupt ({}); copy the file again", ZSTD_getErrorName(status));
    }
    ended_ = status == 0;
    in.remove_prefix(input.pos);
    return output.pos;
  }

  bool is_between_streams() const override { return ended_; }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
  bool ended_ = false;
};

bool is_gzip(std::string_view head) { return head.starts_with("\x1F\x8B"); }

// pzstd starts with a frame that decoders skip.
bool is_zstd(std::string_view head) {
  return head.starts_with("\x28\xB5\x2F\xFD") ||
         (head.size() >= 4 && (head[0] & 0xF0) == 0x50 && head.substr(1, 3) == "\x2A\x4D\x18");
}

}  // namespace

bool is_compressed(std::string_view head) { return is_gzip(head) || is_zstd(head); }

InputFile::InputFile(const std::string& path) : file_(path, O_RDONLY), size_(file_.size()) {
  const std::string head = file_.read_at(0, 4);
  if (is_gzip(head)) decompressor_ = std::make_unique<Gzip>();
  if (is_zstd(head)) decompressor_ = std::make_unique<Zstd>();
}

InputFile::~InputFile() = default;

size_t InputFile::decompress(std::span<char> out) {
  while (true) {
    if (unread_.empty()) {
      packed_ = file_.read_at(offset_, kBlockBytes);
      offset_ += std::ssize(packed_);
      unread_ = packed_;
    }
    const bool at_end = unread_.empty();
    if (const size_t count = decompressor_->run(unread_, out)) return count;
    if (!at_end) continue;
    if (!decompressor_->is_between_streams()) refuse("the archive is cut short; copy the file again");
    return 0;
  }
}

bool InputFile::fill() {
  buffer_.erase(0, begin_);
  begin_ = 0;
  const size_t held = buffer_.size();
  buffer_.resize(held + kBlockBytes);
  const std::span<char> room = std::span(buffer_).subspan(held);
  const size_t count = decompressor_ ? decompress(room) : file_.read_at(offset_, room);
  if (!decompressor_) offset_ += static_cast<int64_t>(count);
  buffer_.resize(held + count);
  return count > 0;
}

std::string_view InputFile::peek(size_t bytes) {
  while (buffer_.size() - begin_ < bytes && fill()) {
  }
  return std::string_view(buffer_).substr(begin_, bytes);
}

double InputFile::fraction_read() const {
  return offset_ >= size_ ? 1 : static_cast<double>(offset_) / static_cast<double>(size_);
}

}  // namespace titan
