// For writing large JSON files as text, without building them in memory first.
#pragma once

#include <string>
#include <string_view>

namespace titan {

// Quoted and escaped. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

// Adds an item to an array or object that `json` has opened and not yet closed.
void append_item(std::string& json, std::string_view item);

}  // namespace titan
