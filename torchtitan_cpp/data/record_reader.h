// Cuts a file of text into records, which can then be parsed and encoded in parallel.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// Of one JSON record or Parquet value.
inline constexpr size_t kMostRecordBytes = size_t{256} << 20;

// A whole document, or a part of a long one that can be encoded by itself.
struct Record {
  std::string bytes;  // of a JSON file, one value, not yet parsed; otherwise valid UTF-8
  int64_t line = 0;   // from 1; in Parquet, the row
  bool begins_document = true;
  bool ends_document = true;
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

// The tokenizer says where a long text may be cut, and must outlive the reader.
std::unique_ptr<RecordReader> open_records(const DataFile& file, const std::string& text_field,
                                           const Tokenizer& tokenizer);

// Refuses a file that starts like a Git LFS pointer or a web page, which failed downloads leave behind.
void refuse_placeholder(const std::string& path, std::string_view head);

}  // namespace titan
