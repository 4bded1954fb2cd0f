#include "torchtitan_cpp/data/record_kind.h"

#include <array>

#include "torchtitan_cpp/data/rows.h"

namespace titan {

std::string_view name_of(RecordKind kind) {
  constexpr std::array<std::string_view, 6> kNames = {"text",   "chat",      "completion",
                                                      "alpaca", "tokenized", "multiple-choice"};
  return kNames.at(static_cast<size_t>(kind));
}

RecordKind probe_kind(const DataFile& file, const RecordFormat& format) {
  constexpr int kMostRecords = 64;
  constexpr int64_t kMostBytes = int64_t{8} << 20;
  RecordKind found = RecordKind::kText;
  if (file.fetch || file.format == DataFormat::kPlainText || file.format == DataFormat::kTokenFile)
    return found;
  for (const RecordKind kind : {RecordKind::kText, RecordKind::kChat, RecordKind::kCompletion,
                                RecordKind::kAlpaca, RecordKind::kTokenized}) {
    if (format.dataset_format == name_of(kind)) return kind;
  }
  int records = 0;
  const auto look = [&](const Row& row) {
    found = row.kind().value_or(RecordKind::kText);
    return found == RecordKind::kText && ++records < kMostRecords;
  };
  try {
    visit_rows(file, format, look, kMostBytes);
  } catch (const std::exception&) {
    return RecordKind::kText;
  }
  return found;
}

}  // namespace titan
