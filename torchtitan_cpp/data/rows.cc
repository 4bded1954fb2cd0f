#include "torchtitan_cpp/data/rows.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "torchtitan_cpp/data/archive.h"
#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/open_file.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

struct KindField {
  RecordKind kind;
  const char* field;      // which is not null
  const char* companion;  // which is there too, unless this is null
};

constexpr std::array<KindField, 7> kKindFields = {{{RecordKind::kChat, "messages", nullptr},
                                                   {RecordKind::kChat, "conversations", nullptr},
                                                   {RecordKind::kCompletion, "completion", "prompt"},
                                                   {RecordKind::kAlpaca, "output", "instruction"},
                                                   {RecordKind::kTokenized, "input_ids", nullptr},
                                                   {RecordKind::kChoices, "choices", "context"},
                                                   {RecordKind::kChoices, "endings", "ctx_a"}}};

Row::Value parse_leniently(std::string_view text) {
  refuse_deep_json(text, "this record");
  const Row::Value value = Row::Value::parse(text, nullptr, false);
  return value.is_discarded() ? Row::Value::parse(strict_json(text), nullptr, false) : value;
}

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / "titan-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) refuse("cannot create {}: {}", path_, system_error_text());
  }
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

bool visit_file(const DataFile& file, const std::string& name, const RecordFormat& format,
                const std::function<bool(const Row&)>& visit, int64_t& bytes_left) {
  const std::unique_ptr<RecordReader> reader = open_rows(file, format.text_field);
  std::optional<Record> record;
  try {
    for (; bytes_left > 0 && (record = reader->next()); record.reset()) {
      bytes_left -= std::ssize(record->bytes);
      if (!visit(Row(record->bytes, format))) return false;
    }
  } catch (const Refusal& cause) {
    throw refusal_at(name, file.format, record ? record->line : reader->line(), cause);
  }
  return bytes_left > 0;
}

}  // namespace

Row::Row(std::string_view bytes, const RecordFormat& format) : format_(format) {
  try {
    std::optional<std::string> text = text_of_json_record(bytes, format.text_field);
    has_text_field_ = true;
    has_text_ = text.has_value();
    text_ = std::move(text).value_or("");
  } catch (const MissingField&) {
    has_text_field_ = false;
  }
  if (has_text_ && format.dataset_format == "auto") return;
  fields_ = parse_leniently(bytes);
  if (fields_.is_discarded()) refuse("this record is not valid JSON");
}

std::optional<RecordKind> Row::kind() const {
  bool is_known = has_text_field_;
  for (const auto& [kind, field, companion] : kKindFields) {
    if (format_.dataset_format != "auto" && format_.dataset_format != name_of(kind)) continue;
    if (!fields_.contains(field) || (companion != nullptr && !fields_.contains(companion))) continue;
    if (has(field)) return kind;
    is_known = true;
  }
  if (has_text_) return RecordKind::kText;
  if (is_known) return std::nullopt;
  std::vector<std::string> names;
  for (const auto& [name, value] : fields_.items()) names.push_back(name);
  refuse(
      "this record has only the fields {:.300}. With training.dataset_format = \"{}\" it needs {}, or the "
      "fields of an example: "
      "messages or conversations (chat); prompt and completion (completion); instruction and output "
      "(alpaca); or "
      "input_ids (tokenized)",
      fmt::format("{}", names), format_.dataset_format, format_.text_field);
}

const Row::Value& Row::at(const char* field) const {
  static const Value null;
  return fields_.contains(field) ? fields_[field] : null;
}

std::string Row::string(const char* field) const {
  const Value& value = at(field);
  if (value.is_structured()) refuse("\"{}\" must be a string, but is {:.40}", field, value.dump());
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Row::Value Row::list(const char* field) const {
  const Value& value = at(field);
  if (value.is_null() || (value.is_string() && string(field).empty())) return Value::array();
  const Value items = value.is_string() ? parse_leniently(value.get<std::string>()) : value;
  if (!items.is_array())
    refuse("\"{}\" must be a list, or the JSON text of one, as json.dumps writes it; but it is {:.60}", field,
           value.dump());
  return items;
}

std::unique_ptr<RecordReader> open_rows(const DataFile& file, const std::string& text_field) {
  if (file.format == DataFormat::kJson) return open_json(file.path);
  if (file.format == DataFormat::kCsv) return open_csv(file.path, text_field, true);
  if (has_fields(file.format)) return open_parquet_or_arrow(file.path, "");
  refuse(
      "{} has no records with fields, but lies among examples; name their files with a glob, and add this "
      "one "
      "through training.dataset_mixture",
      file.path);
}

Refusal refusal_at(const std::string& name, DataFormat format, int64_t line, const Refusal& cause) {
  if (line == 0) return Refusal(fmt::format("{}: {}", name, cause.what()));
  const char* separator = format == DataFormat::kParquet || format == DataFormat::kArrow ? ", row " : ":";
  return Refusal(fmt::format("{}{}{}: {}", name, separator, line, cause.what()));
}

void visit_rows(const DataFile& file, const RecordFormat& format,
                const std::function<bool(const Row&)>& visit, int64_t most_bytes) {
  if (file.format != DataFormat::kArchive) {
    visit_file(file, file.path, format, visit, most_bytes);
    return;
  }
  const ScratchFolder scratch;
  const std::vector<ListedFile> listed = unpack(file.path, scratch.path(), [] {}, most_bytes);
  for (const DataFile& member : select_files(listed, {file.split, format.text_field}, file.path).files) {
    const std::string& name = std::ranges::find(listed, member.path, &ListedFile::path)->name;
    if (!visit_file(member, fmt::format("{}/{}", file.path, name), format, visit, most_bytes)) return;
  }
}

}  // namespace titan
