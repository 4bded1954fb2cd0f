#include "torchtitan_cpp/doctor/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

namespace titan {

void Report::heading(std::string_view title) { print("\n", title); }

void Report::note(std::string_view text) { print("  ", text); }

void Report::warn(const std::string& text) { print("  WARNING: ", warnings_.emplace_back(text)); }

void Report::fault(const std::string& text) { print("  FAILED: ", faults_.emplace_back(text)); }

void Report::conclude() {
  heading(fmt::format("{}: {} failed, {} warning{}", faults_.empty() ? "Passed" : "Not passed",
                      faults_.size(), warnings_.size(), warnings_.size() == 1 ? "" : "s"));
}

void Report::print(std::string_view indent, std::string_view text) {
  if (output_ == nullptr) return;
  fmt::print(output_, "{}{}\n", indent, text);
  std::fflush(output_);
}

std::vector<Remark> gather_remarks(ProcessGroup& world, const std::vector<std::string>& lines) {
  std::string message;
  for (const std::string& line : lines) message += line + '\0';
  const std::vector<std::string> messages = world.all_gather(message);
  std::vector<Remark> remarks;
  for (int rank = 0; rank < world.size(); ++rank) {
    std::istringstream stream(messages[rank]);
    for (std::string text; std::getline(stream, text, '\0');) {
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
