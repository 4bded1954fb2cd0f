#pragma once

#include <string>

namespace titan {

// In lower-case hexadecimal.
std::string sha256_of_file(const std::string& path);

}  // namespace titan
