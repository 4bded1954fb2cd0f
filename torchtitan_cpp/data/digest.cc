#include "torchtitan_cpp/data/digest.h"

#include <xxhash.h>

#include <memory>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

std::string in_hex(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

}  // namespace

std::string hex_digest(std::string_view bytes) { return in_hex(XXH3_128bits(bytes.data(), bytes.size())); }

std::string hex_digest_of_parts(const std::function<std::string_view()>& next) {
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(),
                                                                              XXH3_freeState);
  check(state != nullptr && XXH3_128bits_reset(state.get()) == XXH_OK, "cannot start a digest");
  for (std::string_view part = next(); !part.empty(); part = next()) {
    XXH3_128bits_update(state.get(), part.data(), part.size());
  }
  return in_hex(XXH3_128bits_digest(state.get()));
}

}  // namespace titan
