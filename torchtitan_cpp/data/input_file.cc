#include "torchtitan_cpp/data/input_file.h"

#include <fcntl.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/text_encoding.h"
#include "torchtitan_cpp/data/libarchive.h"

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

bool is_for_libarchive(std::string_view head) {
  const bool is_bzip2 = head.starts_with("BZh") && head.size() >= 10 &&
                        (head.substr(4, 6) == "1AY&SY" || head.substr(4, 6) == "\x17\x72\x45\x38\x50\x90");
  return is_bzip2 || head.starts_with("\xFD\x37\x7A\x58\x5A") || head.starts_with("\x04\x22\x4D\x18");
}

}  // namespace

bool is_compressed(std::string_view head) {
  return is_gzip(head) || is_zstd(head) || is_for_libarchive(head);
}

void refuse_inflation(int64_t bytes_on_disk, int64_t unpacked_bytes) {
  constexpr int64_t kAlwaysAllowed = int64_t{32} << 20;
  constexpr int64_t kMostFactor = 200;
  if (unpacked_bytes <= kAlwaysAllowed + kMostFactor * bytes_on_disk) return;
  refuse(
      "this file of {} unpacks to more than the limit, which is {} plus {} times its size; if it is real "
      "data, store it uncompressed",
      format_bytes(bytes_on_disk), format_bytes(kAlwaysAllowed), kMostFactor);
}

InputFile::InputFile(const std::string& path) : file_(path, O_RDONLY), size_(file_.size()) {}

InputFile::~InputFile() = default;

std::string_view InputFile::read_packed() {
  packed_ = file_.read_at(offset_, kBlockBytes);
  offset_ += std::ssize(packed_);
  return packed_;
}

size_t InputFile::decompress(std::span<char> out) {
  while (true) {
    if (unread_.empty()) unread_ = read_packed();
    const bool at_end = unread_.empty();
    if (const size_t count = decompressor_->run(unread_, out)) return count;
    if (!at_end) continue;
    if (!decompressor_->is_between_streams()) refuse("the archive is cut short; copy the file again");
    return 0;
  }
}

size_t InputFile::read(std::span<char> out) {
  if (offset_ == 0) {
    const std::string head = file_.read_at(0, 16);
    if (is_gzip(head)) decompressor_ = std::make_unique<Gzip>();
    if (is_zstd(head)) decompressor_ = std::make_unique<Zstd>();
    if (is_for_libarchive(head)) {
      archive_ =
          std::make_unique<ArchiveReader>(ArchiveReader::Kind::kCompressed, [this] { return read_packed(); });
      if (!archive_->next_member()) archive_.reset();
    }
  }
  if (!archive_ && !decompressor_) {
    const size_t count = file_.read_at(offset_, out);
    offset_ += static_cast<int64_t>(count);
    return count;
  }
  const size_t count = archive_ ? archive_->read(out) : decompress(out);
  refuse_inflation(size_, unpacked_bytes_ += static_cast<int64_t>(count));
  return count;
}

bool InputFile::fill() {
  const bool is_first = offset_ == 0;
  buffer_.erase(0, begin_);
  begin_ = 0;
  const size_t held = buffer_.size();
  buffer_.resize(held + kBlockBytes);
  const size_t count = read(std::span(buffer_).subspan(held));
  buffer_.resize(held + count);
  if (is_first) wide_text_ = WideTextDecoder::create(buffer_);
  if (wide_text_) buffer_.replace(held, count, wide_text_->decode(std::string_view(buffer_).substr(held)));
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
