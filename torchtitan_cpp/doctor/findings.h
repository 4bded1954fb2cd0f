// What the doctor tells the user.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/device/communicator.h"

namespace titan {

// Every rank keeps the same report. Lines are printed at once, so that a hang shows how far the checks got.
class Findings {
 public:
  // `output` is null on a rank that prints nothing.
  explicit Findings(std::FILE* output) : output_(output) {}

  void heading(std::string_view title);
  void note(std::string_view text);
  void warn(const std::string& text);
  void fault(const std::string& text);
  void conclude();

  const std::vector<std::string>& warnings() const { return warnings_; }
  const std::vector<std::string>& faults() const { return faults_; }

 private:
  void print(std::string_view indent, std::string_view text);

  std::FILE* output_;
  std::vector<std::string> warnings_;
  std::vector<std::string> faults_;
};

// A line of text, and the ranks that had it.
struct Remark {
  std::string text;
  std::vector<int> ranks;
};

// All ranks' lines, each once, in order of appearance. Collective.
std::vector<Remark> gather_remarks(ProcessGroup& world, const std::vector<std::string>& lines);

// "rank 3", "ranks 0-2, 5"
std::string describe_ranks(const std::vector<int>& ranks);

}  // namespace titan
