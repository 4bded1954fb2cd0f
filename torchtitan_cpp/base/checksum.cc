#include "torchtitan_cpp/base/checksum.h"

#include <xxhash.h>

#include "torchtitan_cpp/base/error.h"

namespace titan {

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) {
  check(state_ != nullptr && XXH3_128bits_reset(state_.get()) == XXH_OK, "xxHash is out of memory");
}

void Checksum::add(std::string_view bytes) { XXH3_128bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string Checksum::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string checksum_of(std::string_view bytes) {
  Checksum checksum;
  checksum.add(bytes);
  return checksum.hex();
}

uint64_t short_checksum_of(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace titan
