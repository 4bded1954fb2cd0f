#include "torchtitan_cpp/metrics/json_text.h"

#include <nlohmann/json.hpp>

namespace titan {

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void append_item(std::string& json, std::string_view item) {
  json += json.ends_with('[') || json.ends_with('{') ? "\n" : ",\n";
  json += item;
}

}  // namespace titan
