// The text of one record of a JSON corpus. Only json_record.cc pays for simdjson's header.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace titan {

// A record is an object, of which `field` is a member's name or a path of names joined by dots, or else the
// text itself. Nothing if the text is null. Refuses with the reason, to which the caller adds the file and
// line.
std::optional<std::string> text_of_json_record(std::string_view record, std::string_view field);

// Strict JSON for a record that Python wrote: NaN and Infinity become null, and half a surrogate pair U+FFFD.
std::string strict_json(std::string_view record);

bool is_valid_utf8(std::string_view text);

}  // namespace titan
