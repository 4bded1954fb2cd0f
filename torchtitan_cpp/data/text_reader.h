// What the readers of JSON, CSV and plain text share.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "torchtitan_cpp/data/input_file.h"
#include "torchtitan_cpp/data/record_reader.h"

namespace titan {

// Refuses a file that is not text, and counts the lines that it consumes.
class TextReader : public RecordReader {
 public:
  explicit TextReader(const std::string& path);

  std::optional<Record> next() final;
  int64_t line() const final { return line_; }
  double fraction_read() const final { return input_.fraction_read(); }

 protected:
  static constexpr size_t kNowhere = std::string_view::npos;
  static constexpr size_t kScanBytes = size_t{1} << 14;

  virtual void start() {}
  virtual std::optional<Record> next_record() = 0;

  std::string_view peek(size_t bytes) { return input_.peek(bytes); }
  void consume(std::string_view bytes);
  bool skip_byte_order_mark();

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

  [[noreturn]] static void refuse_long_record();

 private:
  InputFile input_;
  bool has_archive_name_;
  bool started_ = false;
  int64_t line_ = 1;
};

}  // namespace titan
