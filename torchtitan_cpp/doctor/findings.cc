#include "torchtitan_cpp/doctor/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include "torchtitan_cpp/device/gather.h"

namespace titan {

void Findings::heading(std::string_view title) { print("\n", title); }

void Findings::note(std::string_view text) { print("  ", text); }

void Findings::warn(const std::string& text) { print("  WARNING: ", warnings_.emplace_back(text)); }

void Findings::fault(const std::string& text) { print("  FAILED: ", faults_.emplace_back(text)); }

void Findings::conclude() {
  heading(fmt::format("{}: {} failed, {} warning{}", faults_.empty() ? "Passed" : "Not passed",
                      faults_.size(), warnings_.size(), warnings_.size() == 1 ? "" : "s"));
}

void Findings::print(std::string_view indent, std::string_view text) {
  if (output_ == nullptr) return;
  fmt::print(output_, "{}{}\n", indent, text);
  std::fflush(output_);
}

std::vector<Remark> gather_remarks(ProcessGroup& world, const std::vector<std::string>& lines) {
  const std::vector<std::vector<std::string>> by_rank = gather_values(world, lines);
  std::vector<Remark> remarks;
  for (int rank = 0; rank < world.size(); ++rank) {
    for (const std::string& text : by_rank[rank]) {
      auto remark = std::ranges::find(remarks, text, &Remark::text);
      if (remark == remarks.end()) remark = remarks.insert(remark, {text, {}});
      remark->ranks.push_back(rank);
    }
  }
  return remarks;
}

std::string describe_ranks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank" : "ranks";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{} {}", first == 0 ? "" : ",", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

}  // namespace titan
