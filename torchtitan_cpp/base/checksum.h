// XXH3, whose 128 bits are given in hexadecimal.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace titan {

// Of bytes that come a part at a time.
class Checksum {
 public:
  Checksum();

  void add(std::string_view bytes);
  std::string hex() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

std::string checksum_of(std::string_view bytes);

// XXH3's 64-bit form.
uint64_t short_checksum_of(std::string_view bytes, uint64_t seed);

}  // namespace titan
