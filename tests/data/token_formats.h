// Token files as other trainers write them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace titan::testing {

template <typename T>
std::string bytes_as(const std::vector<int64_t>& numbers) {
  const std::vector<T> typed(numbers.begin(), numbers.end());
  return {reinterpret_cast<const char*>(typed.data()), typed.size() * sizeof(T)};
}

template <typename T>
std::string llm_c_file(const std::vector<int64_t>& ids) {
  std::vector<int64_t> header = {sizeof(T) == 2 ? 20240520 : 20240801, sizeof(T) == 2 ? 1 : 7,
                                 std::ssize(ids)};
  header.resize(256);
  return bytes_as<int32_t>(header) + bytes_as<T>(ids);
}

// A document per sequence.
inline std::string megatron_index(char type_code, int64_t id_bytes, const std::vector<int64_t>& lengths) {
  std::vector<int64_t> offsets;
  std::vector<int64_t> documents = {0};
  int64_t offset = 0;
  for (const int64_t length : lengths) {
    offsets.push_back(offset);
    offset += length * id_bytes;
    documents.push_back(std::ssize(offsets));
  }
  return std::string("MMIDIDX\0\0", 9) + bytes_as<int64_t>({1}) + type_code +
         bytes_as<int64_t>({std::ssize(lengths), std::ssize(documents)}) + bytes_as<int32_t>(lengths) +
         bytes_as<int64_t>(offsets) + bytes_as<int64_t>(documents);
}

}  // namespace titan::testing
