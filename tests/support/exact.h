#pragma once

#include <cmath>
#include <vector>

namespace titan::testing {

// A float64 sum, with the sum of its terms' magnitudes. Rounding errors are in proportion to the latter.
struct Exact {
  double value = 0;
  double magnitude = 0;

  void add(double term) {
    value += term;
    magnitude += std::abs(term);
  }

  void add(const Exact& term, double factor) {
    value += term.value * factor;
    magnitude += term.magnitude * std::abs(factor);
  }
};

using ExactArray = std::vector<Exact>;

}  // namespace titan::testing
