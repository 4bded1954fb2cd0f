#include "torchtitan_cpp/backends/mpi/reduce.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace titan::mpi {
namespace {

constexpr int64_t kBlock = 1024;  // partial results stay in the first-level cache

using BFloat16 = uint16_t;

float widen(float value) { return value; }
float widen(BFloat16 value) { return std::bit_cast<float>(uint32_t{value} << 16); }

void narrow(float value, float& result) { result = value; }
void narrow(float value, BFloat16& result) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  result = (std::isnan(value) ? bits | 0x400000 : rounded) >> 16;
}

template <Reduction kReduction>
float combine(float partial, float value) {
  if constexpr (kReduction == Reduction::kSum) return partial + value;
  return value > partial || std::isnan(value) ? value : partial;
}

template <typename Element, Reduction kReduction>
void reduce_as(std::span<const std::byte* const> inputs, std::byte* output, int64_t count) {
  std::array<float, kBlock> partial;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t length = std::min(kBlock, count - first);
    const Element* values = reinterpret_cast<const Element*>(inputs.front()) + first;
    for (int64_t i = 0; i < length; ++i) partial[i] = widen(values[i]);
    for (const std::byte* input : inputs.subspan(1)) {
      values = reinterpret_cast<const Element*>(input) + first;
      for (int64_t i = 0; i < length; ++i) partial[i] = combine<kReduction>(partial[i], widen(values[i]));
    }
    Element* results = reinterpret_cast<Element*>(output) + first;
    for (int64_t i = 0; i < length; ++i) narrow(partial[i], results[i]);
  }
}

template <typename Element>
auto* reducer(Reduction reduction) {
  return reduction == Reduction::kSum ? &reduce_as<Element, Reduction::kSum>
                                      : &reduce_as<Element, Reduction::kMax>;
}

}  // namespace

void reduce(DType dtype, Reduction reduction, std::span<const std::byte* const> inputs, std::byte* output,
            int64_t count) {
  (dtype == DType::kFloat32 ? reducer<float>(reduction) : reducer<BFloat16>(reduction))(inputs, output,
                                                                                        count);
}

}  // namespace titan::mpi
