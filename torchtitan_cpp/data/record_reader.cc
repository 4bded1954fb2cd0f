#include "torchtitan_cpp/data/record_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/data/input_file.h"
#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/parquet_reader.h"

namespace titan {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kScanBytes = size_t{1} << 14;
constexpr std::string_view kJsonSpace = " \t\r\n";

// Whatever its name says, a file that starts like one of these is not UTF-8 text.
void refuse_other_content(std::string_view head) {
  using std::string_view_literals::operator""sv;
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kSignatures = {{
      {"\xFF\xFE\0\0"sv, "UTF-32 text; convert it with `iconv -f UTF-32 -t UTF-8`"},
      {"\xFF\xFE", "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"},
      {"\xFE\xFF", "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"},
      {"version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull` in its folder"},
      {"PAR1\x15", "Parquet; give it a name that ends in .parquet"},
      {"PK\x03\x04", "a zip archive; unpack it"},
      {"\xFD\x37\x7A\x58\x5A", "compressed with xz; decompress it, or use gzip or zstd"},
      {"BZh91AY", "compressed with bzip2; decompress it, or use gzip or zstd"},
  }};
  for (const auto& [signature, description] : kSignatures) {
    if (head.starts_with(signature)) refuse("this file is {}", description);
  }
  if (is_compressed(head)) refuse("this file is compressed twice; decompress it once");
  if (head.find('\0') != kNowhere) refuse("this file is binary or UTF-16, not UTF-8 text");
}

[[noreturn]] void refuse_long_record() {
  refuse("this record is longer than the limit of {}; save so long a document as a .txt file",
         format_bytes(kMostRecordBytes));
}

// Counts the lines that it consumes.
class TextReader : public RecordReader {
 public:
  explicit TextReader(const std::string& path)
      : input_(path), has_archive_name_(path.ends_with(".gz") || path.ends_with(".zst")) {}

  std::optional<Record> next() final {
    if (!std::exchange(started_, true)) {
      constexpr size_t kHeadBytes = 512;
      if (has_archive_name_ && input_.is_empty_on_disk()) refuse("the archive is empty; copy the file again");
      refuse_other_content(peek(kHeadBytes));
      skip_byte_order_mark();
      start();
    }
    return next_record();
  }
  int64_t line() const final { return line_; }
  double fraction_read() const final { return input_.fraction_read(); }

 protected:
  virtual void start() {}
  virtual std::optional<Record> next_record() = 0;

  std::string_view peek(size_t bytes) { return input_.peek(bytes); }

  void consume(std::string_view bytes) {
    for (size_t at = bytes.find('\n'); at != kNowhere; at = bytes.find('\n', at + 1)) ++line_;
    input_.consume(bytes.size());
  }

  bool skip_byte_order_mark() {
    const bool found = peek(kByteOrderMark.size()) == kByteOrderMark;
    if (found) consume(kByteOrderMark);
    return found;
  }

 private:
  InputFile input_;
  bool has_archive_name_;
  bool started_ = false;
  int64_t line_ = 1;
};

class PlainTextReader final : public TextReader {
 public:
  PlainTextReader(const std::string& path, const Tokenizer& tokenizer)
      : TextReader(path), tokenizer_(&tokenizer) {}

 private:
  std::optional<Record> next_record() override {
    if (finished_) return std::nullopt;
    while (text_.size() < Tokenizer::kCutWindow && read_block()) {
    }
    finished_ = text_.size() < Tokenizer::kCutWindow;
    const Tokenizer::Cut cut =
        finished_ ? Tokenizer::Cut{text_.size(), text_.size()}
                  : tokenizer_->find_cut(std::string_view(text_).substr(0, Tokenizer::kCutWindow));
    Record record{text_.substr(0, cut.end), line(), !std::exchange(begun_, true), finished_};
    text_.erase(0, cut.resume);
    return record;
  }

  // Appends to `text_`, with LF for CRLF and for CR, as Python reads text; false at the end of the file.
  bool read_block() {
    std::string_view block = peek(kScanBytes);
    if (block.size() == kScanBytes) {  // so that no character and no CRLF is cut
      size_t end = block.size() - 1;
      for (int i = 0; i < 3 && is_continuation_byte(block[end]); ++i) --end;
      block = block.substr(0, block.substr(end - 1, 2) == "\r\n" ? end - 1 : end);
    }
    if (!is_valid_utf8(block)) refuse_first_bad_line(block);
    consume(block);
    const bool has_more = !block.empty();
    for (size_t at = block.find('\r'); at != kNowhere; at = block.find('\r')) {
      text_ += block.substr(0, at);
      block.remove_prefix(at + 1);
      if (!block.starts_with('\n')) text_ += '\n';
    }
    text_ += block;
    return has_more;
  }

  [[noreturn]] void refuse_first_bad_line(std::string_view block) {
    for (size_t end = block.find('\n'); end != kNowhere && is_valid_utf8(block.substr(0, end));
         end = block.find('\n')) {
      consume(block.substr(0, end + 1));
      block.remove_prefix(end + 1);
    }
    refuse("this line is not UTF-8; convert the file with iconv");
  }

  const Tokenizer* tokenizer_;
  std::string text_;
  bool begun_ = false;
  bool finished_ = false;
};

// Finds where an object ends, by its brackets alone. Whether it is valid is for the parser to say.
class ObjectScanner {
 public:
  // `text` begins with the object, and grows from call to call. Returns its length, or kNowhere.
  size_t find_end(std::string_view text) {
    for (; at_ < text.size(); ++at_) {
      const char c = text[at_];
      if (in_string_) {
        if (c == '\n') refuse("this record is not valid JSON: a string is not closed on its line");
        if (c == '\\') ++at_;
        in_string_ = c != '"';
      } else if (c == '"') {
        in_string_ = true;
      } else if (c == '{' || c == '[') {
        ++depth_;
      } else if ((c == '}' || c == ']') && --depth_ == 0) {
        return at_ + 1;
      }
    }
    return kNowhere;
  }

 private:
  size_t at_ = 0;
  int64_t depth_ = 0;
  bool in_string_ = false;
};

class JsonReader final : public TextReader {
 public:
  using TextReader::TextReader;

 private:
  enum class Layout : uint8_t { kLines, kArray, kObjects };

  // Lines are found several times faster than objects, and one that is broken cannot swallow the next.
  void start() override {
    const char first = skip_space();
    if (first == '[') {
      layout_ = Layout::kArray;
      consume("[");
    } else if (first == '{' && !starts_with_whole_line()) {
      layout_ = Layout::kObjects;
    }
  }

  // Not if the first object is indented over several lines, or the lines end in a lone CR.
  bool starts_with_whole_line() {
    size_t end = kNowhere;
    const std::string_view head = peek_until(
        [&](std::string_view text, size_t from) { return end = text.find_first_of("\r\n", from); });
    const std::string_view text = head.substr(0, end);
    const char last = text[text.find_last_not_of(kJsonSpace)];
    if (last == '{' || last == ',' || last == '[') return false;
    if (end == kNowhere) return true;
    const std::string_view line_end = peek(end + 2).substr(end);
    return line_end != "\r{" && line_end != "\r\r";
  }

  // Peeks further until `find(text, new_from)` finds something, or to the end of the file.
  template <typename Find>
  std::string_view peek_until(const Find& find) {
    for (size_t seen = 0;;) {
      const std::string_view text = peek(std::min(seen + kScanBytes, kMostRecordBytes + 1));
      if (text.size() == seen || find(text, seen) != kNowhere) return text;
      if (text.size() > kMostRecordBytes) refuse_long_record();
      seen = text.size();
    }
  }

  // Returns the next byte, or 0 at the end. Files that were joined with cat have marks on later lines too.
  char skip_space() {
    while (true) {
      const std::string_view next = peek(1);
      at_end_ = next.empty();
      if (at_end_) return 0;
      const char c = next.front();
      if (kJsonSpace.find(c) != kNowhere) {
        consume(next);
      } else if (!skip_byte_order_mark()) {
        return c;
      }
    }
  }

  Record take(std::string_view bytes) {
    Record record{std::string(bytes), line()};
    consume(bytes);
    return record;
  }

  Record next_line() {
    size_t end = kNowhere;
    const std::string_view text =
        peek_until([&](std::string_view more, size_t from) { return end = more.find('\n', from); });
    return take(text.substr(0, end));
  }

  Record next_object() {
    if (skip_space() != '{') {
      if (at_end_) refuse("the file ends inside its array; is it cut short?");
      refuse(R"(each record must be a JSON object, such as {{"text": "..."}}, but here is `{:.20}`)",
             peek(20).substr(0, peek(20).find_first_of("\r\n")));
    }
    ObjectScanner scanner;
    size_t end = kNowhere;
    const std::string_view text =
        peek_until([&](std::string_view more, size_t) { return end = scanner.find_end(more); });
    if (end == kNowhere) refuse("the file ends inside this record; is it cut short?");
    return take(text.substr(0, end));
  }

  std::optional<Record> next_in_array() {
    const char next = skip_space();
    if (next == ']') {
      consume("]");
      skip_space();
      if (!at_end_)
        refuse("there is more after the array's end; a file holds one array, or an object per line");
      layout_ = Layout::kLines;  // of which there are none
      return std::nullopt;
    }
    if (std::exchange(has_elements_, true) && !at_end_) {
      if (next != ',') refuse("this is not valid JSON: a comma or ] must follow each record of the array");
      consume(",");
      if (skip_space() == ']') refuse("this is not valid JSON: a comma follows the array's last record");
    }
    return next_object();
  }

  std::optional<Record> next_record() override {
    if (layout_ == Layout::kArray) return next_in_array();
    skip_space();
    if (at_end_) return std::nullopt;
    return layout_ == Layout::kLines ? next_line() : next_object();
  }

  Layout layout_ = Layout::kLines;
  bool at_end_ = false;
  bool has_elements_ = false;
};

}  // namespace

void refuse_placeholder(const std::string& path, std::string_view head) {
  if (head.starts_with("version https://git-lfs")) {
    refuse("{}:1: this file is a Git LFS pointer, not the data; run `git lfs pull` in its folder", path);
  }
  if (head.starts_with("<!DOCTYPE") || head.starts_with("<!doctype") || head.starts_with("<html")) {
    refuse("{}:1: this file is a web page, not the data; download it again from its raw address", path);
  }
}

std::unique_ptr<RecordReader> open_records(const DataFile& file, const std::string& text_field,
                                           const Tokenizer& tokenizer) {
  if (file.format == DataFormat::kParquet) return open_parquet(file.path, text_field);
  if (file.format == DataFormat::kJson) return std::make_unique<JsonReader>(file.path);
  check(file.format == DataFormat::kPlainText, "{} holds no text", file.path);
  return std::make_unique<PlainTextReader>(file.path, tokenizer);
}

}  // namespace titan
