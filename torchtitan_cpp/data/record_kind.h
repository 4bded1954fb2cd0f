// What a record is, told by its fields.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "torchtitan_cpp/data/data_file.h"

namespace titan {

// All but kText are examples: they stay whole, and only some of their tokens count in the loss.
enum class RecordKind : uint8_t { kText, kChat, kCompletion, kAlpaca, kTokenized, kChoices };

// As training.dataset_format spells it.
std::string_view name_of(RecordKind kind);

// The options that say how to read a record.
struct RecordFormat {
  std::string text_field = "text";
  std::string dataset_format = "auto";
};

// That of the first example among a file's first records. kText if there is none, or if the file cannot be
// read: reading it in earnest will say why.
RecordKind probe_kind(const DataFile& file, const RecordFormat& format);

}  // namespace titan
