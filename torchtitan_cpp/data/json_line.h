// The text of one line of a JSON Lines corpus. Only json_line.cc pays for simdjson's header.
#pragma once

#include <string>
#include <string_view>

namespace titan {

// The line's "text" field. Refuses with the reason, to which the caller adds the file and line.
std::string text_of_json_line(std::string_view line);

bool is_valid_utf8(std::string_view text);

}  // namespace titan
