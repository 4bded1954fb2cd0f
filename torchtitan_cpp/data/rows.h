// Records with all their fields, from any format that has fields.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/data/record_kind.h"
#include "torchtitan_cpp/data/record_reader.h"

namespace titan {

// Refusals give the reason, to which the caller adds the file and line.
class Row {
 public:
  using Value = nlohmann::ordered_json;  // a template prints a tool's members in their order

  Row(std::string_view bytes, const RecordFormat& format);

  // Nothing if the fields that would tell are null. Refuses a record of no known kind.
  std::optional<RecordKind> kind() const;

  // Of a document.
  const std::string& text() const { return text_; }

  bool has(const char* field) const { return !at(field).is_null(); }
  const Value& at(const char* field) const;  // null if it is missing

  // A number becomes its text, as it is in CSV. Empty if the field is null.
  std::string string(const char* field) const;

  // A list may also be given as its JSON text. Empty if the field is null.
  Value list(const char* field) const;

 private:
  Value fields_;
  const RecordFormat& format_;
  std::string text_;
  bool has_text_ = false;
  bool has_text_field_ = false;
};

std::unique_ptr<RecordReader> open_rows(const DataFile& file, const std::string& text_field);

// "chats.jsonl:12: REASON". `name` stands for the file, and line 0 for none.
Refusal refusal_at(const std::string& name, DataFormat format, int64_t line, const Refusal& cause);

// Calls `visit` for each row of a file or an archive, up to about `most_bytes`, until it returns false.
void visit_rows(const DataFile& file, const RecordFormat& format,
                const std::function<bool(const Row&)>& visit, int64_t most_bytes = INT64_MAX);

}  // namespace titan
