// Whole examples in sequences of one length.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace titan {

// Gives each sequence's examples, by their numbers. None is longer than `capacity`. A sequence takes the next
// examples in order while they fit, and then, of the following few, the longest that do. So the order is
// nearly kept, and little room is left.
std::vector<std::vector<int64_t>> pack(std::span<const int64_t> lengths, int64_t capacity,
                                       int64_t most_examples = INT64_MAX);

}  // namespace titan
