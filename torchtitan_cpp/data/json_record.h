// The text of one record of a JSON corpus. Only json_record.cc pays for simdjson's header.
#pragma once

#include <string>
#include <string_view>

namespace titan {

// `field` is a member's name, or a path of names joined by dots. Refuses with the reason, to which the caller
// adds the file and line.
std::string text_of_json_record(std::string_view record, std::string_view field);

bool is_valid_utf8(std::string_view text);

}  // namespace titan
