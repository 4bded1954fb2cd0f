#include "torchtitan_cpp/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace titan {
namespace {

double turns_at(double frequency, const RopeScaling& s) {
  return static_cast<double>(s.original_max_positions) * frequency / (2 * std::numbers::pi);
}

double share_that_yarn_keeps(const Rope& rope, const RopeScaling& s, int64_t pair) {
  const auto width = static_cast<double>(rope.width);
  const auto pair_with = [&](double turns) {
    return width * std::log(turns_at(1, s) / turns) / (2 * std::log(rope.theta));
  };
  const double fast = pair_with(s.high_freq_factor);
  const double slow = pair_with(s.low_freq_factor);
  const double first = std::max(s.truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(s.truncates ? std::ceil(slow) : slow, width - 1);
  constexpr double kSharpest = 0.001;  // as in transformers
  return 1 - (static_cast<double>(pair) - first) / (last == first ? kSharpest : last - first);
}

// Radians per position.
double frequency_of(const Rope& rope, int64_t pair) {
  const double frequency =
      std::pow(rope.theta, -2 * static_cast<double>(pair) / static_cast<double>(rope.width));
  if (!rope.scaling) return frequency;
  const RopeScaling& s = *rope.scaling;
  double kept = 0;
  if (s.kind == RopeScaling::kLlama3)
    kept = (turns_at(frequency, s) - s.low_freq_factor) / (s.high_freq_factor - s.low_freq_factor);
  if (s.kind == RopeScaling::kYarn) kept = share_that_yarn_keeps(rope, s, pair);
  kept = std::clamp(kept, 0.0, 1.0);
  return frequency * (kept + (1 - kept) / s.factor);
}

double amplitude_of(const Rope& rope) { return rope.scaling ? rope.scaling->amplitude : 1; }

}  // namespace

double Rope::cos(int64_t position, int64_t col) const {
  if (col / 2 >= pairs()) return 1;
  return amplitude_of(*this) * std::cos(static_cast<double>(position) * frequency_of(*this, col / 2));
}

double Rope::sin(int64_t position, int64_t col) const {
  if (col / 2 >= pairs()) return 0;
  return (col % 2 == 0 ? -1 : 1) * amplitude_of(*this) *
         std::sin(static_cast<double>(position) * frequency_of(*this, col / 2));
}

}  // namespace titan
