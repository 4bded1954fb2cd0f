// Rotary position embeddings: the angles by which a head's pairs of columns turn.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace titan {

// How a model stretches its frequencies over a longer context. The defaults are Llama 3.1's.
struct RopeScaling {
  // kLinear divides every frequency by `factor`. The others divide those that turn fewer than low_freq_factor
  // times in the original context, keep those that turn more than high_freq_factor times, and blend the rest:
  // kLlama3 in proportion to the turns, and kYarn to the pair's index.
  enum Kind : uint8_t { kLlama3, kLinear, kYarn };
  static constexpr std::array<std::string_view, 3> kKindNames = {"llama3", "linear", "yarn"};

  double factor = 8;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_max_positions = 8192;
  Kind kind = kLlama3;
  double amplitude = 1;   // multiplies the queries' and the keys' turned columns
  bool truncates = true;  // kYarn's blend begins and ends at whole pairs

  bool operator==(const RopeScaling&) const = default;
};

struct Rope {
  double theta = 0;
  int64_t width = 0;  // the first columns of each head, which turn
  std::optional<RopeScaling> scaling;

  int64_t pairs() const { return (width + 1) / 2; }

  // Elements of the tables that rope() takes.
  double cos(int64_t position, int64_t col) const;
  double sin(int64_t position, int64_t col) const;
};

}  // namespace titan
