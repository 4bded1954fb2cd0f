#include "torchtitan_cpp/graph/collective_spec.h"

#include <fmt/core.h>

#include <array>

namespace titan {

int64_t input_bytes(const CollectiveSpec& spec, int ranks) {
  int64_t bytes = 0;
  for (const Segment& segment : spec.segments) {
    if (spec.kind != CollectiveKind::kExchange || segment.send) bytes += segment.bytes();
  }
  return has_input_shares(spec.kind) ? bytes * ranks : bytes;
}

std::string_view name_of(CollectiveKind kind) {
  constexpr std::array kNames = {"all_gather", "reduce_scatter", "all_reduce", "exchange", "all_to_all"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string describe(const CollectiveSpec& spec) {
  std::string text(name_of(spec.kind));
  if (spec.reduction == Reduction::kMax) text += " max";
  for (const Segment& segment : spec.segments) {
    text += fmt::format(" {}[{}]", name_of(segment.dtype), segment.count);
    if (segment.peer >= 0) text += fmt::format(" {} {}", segment.send ? "to" : "from", segment.peer);
  }
  return text;
}

}  // namespace titan
