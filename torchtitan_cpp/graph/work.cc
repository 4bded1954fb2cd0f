#include "torchtitan_cpp/graph/work.h"

#include <fmt/core.h>

#include <array>

#include "torchtitan_cpp/base/overloaded.h"

namespace titan {

std::string_view name_of(Channel channel) {
  constexpr std::array<std::string_view, kChannelCount> kNames = {
      "compute", "gather", "reduce",        "replica",       "tensor",  "context",  "pipeline",
      "world",   "expert", "expert_gather", "expert_reduce", "to_host", "to_device"};
  return kNames.at(static_cast<size_t>(channel));
}

std::string describe(const Work& work) {
  return std::visit(
      Overloaded{
          [](const Unlowered&) -> std::string { return "unlowered"; },
          [](const KernelSpec& spec) { return describe(spec); },
          [](const Collective& c) { return fmt::format("{} on {}", describe(c.spec), name_of(c.channel)); },
          [](const HostCopy& copy) { return fmt::format("{} bytes {}", copy.bytes, name_of(copy.channel)); },
          [](const SliceView& view) { return fmt::format("slice at byte {}", view.offset_bytes); },
          [](const ConcatView&) -> std::string { return "concat"; }},
      work);
}

}  // namespace titan
