// Writes the fields of a protocol buffer. A message is its fields, one after another.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace titan {

template <typename Number>
std::string little_endian(Number value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

// The low three bits of a field's key give its encoding.
inline std::string proto_field(unsigned number, uint64_t value) {
  return varint(number << 3U) + varint(value);
}
inline std::string proto_field(unsigned number, double value) {
  return varint(number << 3U | 1U) + little_endian(value);
}
inline std::string proto_field(unsigned number, float value) {
  return varint(number << 3U | 5U) + little_endian(value);
}
inline std::string proto_field(unsigned number, std::string_view bytes) {
  return varint(number << 3U | 2U) + varint(bytes.size()) + std::string(bytes);
}

}  // namespace titan
