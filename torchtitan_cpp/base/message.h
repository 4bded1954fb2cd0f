// Values as bytes, for ranks that run the same build. Nothing stored uses this form.
//
// A message is a number, an enum, a string, a vector, a pair or array, or a struct that lists its members:
//   static auto fields(auto& self) { return std::tie(self.first, self.second); }
#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "torchtitan_cpp/base/error.h"

namespace titan {

// Passes each number within `value` to `visit`. A container's size comes first, and `visit` may change it.
template <typename Value, typename Visit>
void visit_numbers(Value& value, const Visit& visit) {
  const auto visit_all = [&](auto&... members) { (visit_numbers(members, visit), ...); };
  if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
    visit(value);
  } else if constexpr (requires { Value::fields(value); }) {
    std::apply(visit_all, Value::fields(value));
  } else if constexpr (requires { value.resize(0); }) {
    size_t size = value.size();
    visit(size);
    value.resize(size);
    for (auto& item : value) visit_numbers(item, visit);
  } else {
    std::apply(visit_all, value);
  }
}

// Equal values give equal bytes.
template <typename Value>
std::string pack_message(Value value) {
  std::string bytes;
  visit_numbers(value,
                [&](auto& number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof(number)); });
  return bytes;
}

template <typename Value>
Value unpack_message(std::string_view bytes) {
  constexpr const char* kMismatch = "another rank sent an unexpected message; do all run the same build?";
  Value value{};
  visit_numbers(value, [&](auto& number) {
    if (bytes.copy(reinterpret_cast<char*>(&number), sizeof(number)) < sizeof(number)) fail("{}", kMismatch);
    bytes.remove_prefix(sizeof(number));
  });
  if (!bytes.empty()) fail("{}", kMismatch);
  return value;
}

}  // namespace titan
