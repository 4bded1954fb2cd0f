#include "torchtitan_cpp/data/document_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/data/json_line.h"

namespace titan {
namespace {

// Whatever its name says, a file that starts like one of these is not UTF-8 text.
void refuse_other_content(const std::string& path, std::string_view head) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kSignatures = {{
      {"\xFF\xFE", "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"},
      {"\xFE\xFF", "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"},
      {"version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull` in its folder"},
      {"PAR1\x15", "Parquet; convert it to JSON Lines"},
      {"PK\x03\x04", "a zip archive; unpack it"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; decompress it, or use gzip"},
      {"\xFD\x37\x7A\x58\x5A", "compressed with xz; decompress it, or use gzip"},
      {"BZh91AY", "compressed with bzip2; decompress it, or use gzip"},
      {"\x1F\x8B", "compressed with gzip twice; decompress it once"},
  }};
  for (const auto& [signature, description] : kSignatures) {
    if (head.starts_with(signature)) refuse("{} is {}", path, description);
  }
  if (head.find('\0') != std::string_view::npos) refuse("{} is binary or UTF-16, not UTF-8 text", path);
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

int64_t lines_before_invalid_utf8(std::string_view text) {
  int64_t lines = 0;
  for (size_t end = text.find('\n'); end != std::string_view::npos && is_valid_utf8(text.substr(0, end));
       end = text.find('\n')) {
    text.remove_prefix(end + 1);
    ++lines;
  }
  return lines;
}

}  // namespace

DocumentReader::DocumentReader(const DataFile& file, const Tokenizer& tokenizer, const TextPosition& start)
    : file_(file), tokenizer_(&tokenizer), input_(file.path, start.offset), position_(start) {
  constexpr size_t kHeadBytes = 512;
  if (start.offset == 0) refuse_other_content(file.path, input_.peek(kHeadBytes));
}

std::optional<TextPiece> DocumentReader::next() {
  return file_.format == TextFormat::kJsonLines ? next_json_line() : next_plain_text();
}

void DocumentReader::consume(std::string_view bytes) {
  input_.consume(bytes.size());
  position_.offset = input_.offset();
  position_.line += std::ranges::count(bytes, '\n');
}

std::optional<TextPiece> DocumentReader::next_json_line() {
  for (std::string_view line = input_.peek_line(); !line.empty(); line = input_.peek_line()) {
    const TextPosition start = position_;
    consume(line);
    // Files that were joined with cat have a mark on later lines too.
    const std::string_view json = without_byte_order_mark(line);
    if (json.find_first_not_of(" \t\r\n") == std::string_view::npos) continue;
    try {
      return TextPiece{start, text_of_json_line(json)};
    } catch (const Refusal& refusal) {
      refuse("{}:{}: {}", file_.path, start.line + 1, refusal.what());
    }
  }
  return std::nullopt;
}

std::optional<TextPiece> DocumentReader::next_plain_text() {
  if (finished_) return std::nullopt;
  TextPiece piece{.position = position_, .begins_document = position_.offset == 0};
  if (piece.begins_document && input_.peek(kByteOrderMark.size()) == kByteOrderMark) consume(kByteOrderMark);

  const std::string_view head = input_.peek(Tokenizer::kCutWindow);
  finished_ = piece.ends_document = head.size() < Tokenizer::kCutWindow;
  const Tokenizer::Cut cut =
      finished_ ? Tokenizer::Cut{head.size(), head.size()} : tokenizer_->find_cut(head);
  piece.text = head.substr(0, cut.end);
  if (!is_valid_utf8(piece.text)) {
    refuse("{}:{}: this line is not UTF-8; convert the file with iconv", file_.path,
           position_.line + lines_before_invalid_utf8(piece.text) + 1);
  }
  consume(head.substr(0, cut.resume));
  return piece;
}

}  // namespace titan
