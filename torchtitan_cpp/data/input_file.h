// Buffered reading of a file that may be gzip-compressed.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib names it

namespace titan {

// Views last until the next peek. A file that is damaged or cut short is refused when reading reaches the
// damage.
class InputFile {
 public:
  // Starts `offset` bytes into the decompressed content.
  InputFile(const std::string& path, int64_t offset);

  // The next `bytes` bytes, or fewer at the end of the file.
  std::string_view peek(size_t bytes);

  // Through the next newline, or to the end of the file, where it is empty.
  std::string_view peek_line();

  // Moves past bytes that a peek returned.
  void consume(size_t bytes);

  int64_t offset() const { return offset_; }

 private:
  // Appends a block to the buffer; false at the end of the file.
  bool fill();
  std::string_view buffered() const { return std::string_view(buffer_).substr(begin_); }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  size_t begin_ = 0;  // of the bytes not yet consumed
  int64_t offset_;
  bool cut_short_ = false;
};

}  // namespace titan
