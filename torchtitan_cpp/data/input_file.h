// Buffered reading of a file that may be compressed with gzip, zstd, xz, bzip2 or lz4. UTF-16 and UTF-32
// come out as UTF-8.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "torchtitan_cpp/data/open_file.h"

namespace titan {

class ArchiveReader;
class Decompressor;
class WideTextDecoder;

// Views last until the next peek. An archive that is damaged or cut short is refused when reading reaches the
// damage, with the reason, to which the caller adds the file and line.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  // The next `bytes` bytes, or fewer at the end of the file.
  std::string_view peek(size_t bytes);

  // Moves past bytes that a peek returned.
  void consume(size_t bytes) { begin_ += bytes; }

  bool is_empty_on_disk() const { return size_ == 0; }

  // How much of the file on disk has been read, from 0 to 1.
  double fraction_read() const;

 private:
  // Appends to the buffer; false at the end of the file.
  bool fill();
  std::string_view read_packed();
  size_t decompress(std::span<char> out);
  size_t read(std::span<char> out);

  OpenFile file_;
  int64_t size_;
  int64_t offset_ = 0;
  int64_t unpacked_bytes_ = 0;
  // libarchive checks no gzip checksum and has no long zstd window, so those two have their own.
  std::unique_ptr<Decompressor> decompressor_;
  std::unique_ptr<ArchiveReader> archive_;
  std::unique_ptr<WideTextDecoder> wide_text_;
  std::string packed_;
  std::string_view unread_;  // of `packed_`
  std::string buffer_;
  size_t begin_ = 0;  // of the bytes not yet consumed
};

// Whether a file that starts like this is compressed in a way that InputFile undoes.
bool is_compressed(std::string_view head);

// Text shrinks to a tenth at best, so a file that grows by far more would only fill the disk.
void refuse_inflation(int64_t bytes_on_disk, int64_t unpacked_bytes);

}  // namespace titan
