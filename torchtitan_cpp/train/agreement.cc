#include "torchtitan_cpp/train/agreement.h"

#include <algorithm>

namespace titan {
namespace {

// The first letter of an outcome that is not empty.
constexpr char kRefused = 'R';
constexpr char kFailed = 'F';

}  // namespace

void agree(ProcessGroup& world, const std::function<void()>& work) {
  std::string outcome;
  try {
    work();
  } catch (const Refusal& cause) {
    outcome = fmt::format("{}{}", kRefused, cause.what());
  } catch (const std::exception& cause) {
    outcome = fmt::format("{}{}", kFailed, cause.what());
  }
  const std::vector<std::string> outcomes = world.all_gather(outcome);
  const auto first = std::ranges::find_if_not(outcomes, &std::string::empty);
  if (first == outcomes.end()) return;
  const bool everywhere = std::ranges::none_of(outcomes, &std::string::empty);
  const std::string where = everywhere ? "" : fmt::format("on rank {}: ", first - outcomes.begin());
  throw SharedFailure(where + first->substr(1), first->front() == kRefused);
}

int64_t largest_over_ranks(ProcessGroup& world, int64_t value) {
  for (const std::string& other : world.all_gather(std::to_string(value)))
    value = std::max<int64_t>(value, std::stoll(other));
  return value;
}

}  // namespace titan
