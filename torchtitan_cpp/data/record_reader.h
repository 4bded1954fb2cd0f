// Cuts a file of text into records, which can then be parsed and encoded in parallel.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/error.h"

namespace titan {

class Tokenizer;

// Of one JSON record or one cell of a table.
inline constexpr size_t kMostRecordBytes = size_t{256} << 20;

// A whole document, or a part of a long one that can be encoded by itself.
struct Record {
  std::string
      bytes;         // one JSON value, not yet parsed, of a JSON file or of whole rows; otherwise valid UTF-8
  int64_t line = 0;  // from 1; in Parquet and Arrow, the row
  bool begins_document = true;
  bool ends_document = true;
  bool is_null = false;
};

// A file is whole, but has no training.text_field.
class MissingField : public Refusal {
 public:
  using Refusal::Refusal;
};

class RecordReader {
 public:
  RecordReader() = default;
  virtual ~RecordReader() = default;
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;

  // Nothing at the end of the file. Refuses damage with the reason, to which the caller adds the file and
  // line().
  virtual std::optional<Record> next() = 0;

  // Where reading has come to; 0 if that is not at any line.
  virtual int64_t line() const = 0;

  // From 0 to 1.
  virtual double fraction_read() const = 0;
};

std::unique_ptr<RecordReader> open_json(const std::string& path);
// With `whole_rows`, or here with no column, each record is a JSON object of all its cells.
std::unique_ptr<RecordReader> open_csv(const std::string& path, const std::string& column,
                                       bool whole_rows = false);
std::unique_ptr<RecordReader> open_parquet_or_arrow(const std::string& path, const std::string& column);

// The tokenizer says where a long text may be cut, and must outlive the reader. Unless it is empty,
// `separator` ends a document.
std::unique_ptr<RecordReader> open_plain_text(const std::string& path, const Tokenizer& tokenizer,
                                              std::string separator);

// Refuses a file that starts like a Git LFS pointer or a web page, which failed downloads leave behind.
void refuse_placeholder(const std::string& path, std::string_view head);

}  // namespace titan
