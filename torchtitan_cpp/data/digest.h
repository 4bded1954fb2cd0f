#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace titan {

// XXH3's 128 bits, in hexadecimal.
std::string hex_digest(std::string_view bytes);

// Of the parts that `next` returns, up to the first empty one.
std::string hex_digest_of_parts(const std::function<std::string_view()>& next);

}  // namespace titan
