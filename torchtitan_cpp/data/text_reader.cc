#include "torchtitan_cpp/data/text_reader.h"

#include <array>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/data/data_file.h"

namespace titan {
namespace {

// Whatever its name says, a file that starts like one of these is not text.
void refuse_other_content(std::string_view head) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kSignatures = {{
      {"version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull` in its folder"},
      {"PAR1\x15", "Parquet; give it a name that ends in .parquet"},
      {"PK\x03\x04", "a zip archive or a spreadsheet; give it a name that ends in .zip, or save it as CSV"},
  }};
  for (const auto& [signature, description] : kSignatures) {
    if (head.starts_with(signature)) refuse("this file is {}", description);
  }
  if (is_compressed(head)) refuse("this file is compressed twice; decompress it once");
  if (head.find('\0') != std::string_view::npos)
    refuse("this file is binary, or UTF-16 without a byte-order mark");
}

}  // namespace

TextReader::TextReader(const std::string& path)
    : input_(path), has_archive_name_(FileName(path).is_compressed) {}

std::optional<Record> TextReader::next() {
  if (!std::exchange(started_, true)) {
    constexpr size_t kHeadBytes = 512;
    if (has_archive_name_ && input_.is_empty_on_disk()) refuse("the archive is empty; copy the file again");
    refuse_other_content(peek(kHeadBytes));
    skip_byte_order_mark();
    start();
  }
  return next_record();
}

void TextReader::consume(std::string_view bytes) {
  for (size_t at = bytes.find('\n'); at != kNowhere; at = bytes.find('\n', at + 1)) ++line_;
  input_.consume(bytes.size());
}

bool TextReader::skip_byte_order_mark() {
  const bool found = peek(kByteOrderMark.size()) == kByteOrderMark;
  if (found) consume(kByteOrderMark);
  return found;
}

void TextReader::refuse_long_record() {
  refuse("this record is longer than the limit of {}; save so long a document as a .txt file",
         format_bytes(kMostRecordBytes));
}

}  // namespace titan
