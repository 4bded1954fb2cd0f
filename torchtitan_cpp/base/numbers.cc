#include "torchtitan_cpp/base/numbers.h"

#include <fmt/core.h>

#include <array>
#include <cstdlib>

namespace titan {

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.2f}{}", size, kUnits.at(unit));
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  const int64_t first_digit = count < 0 ? 1 : 0;
  for (int64_t at = std::ssize(digits) - 3; at > first_digit; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

double significant_digits(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

}  // namespace titan
