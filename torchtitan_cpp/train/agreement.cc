#include "torchtitan_cpp/train/agreement.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/stopwatch.h"

namespace titan {
namespace {

// The first letter of an outcome that is not empty.
constexpr char kRefused = 'R';
constexpr char kFailed = 'F';

// Returns once every rank is done.
void keep_in_touch(ProcessGroup& world, const std::future<void>& done) {
  constexpr std::chrono::milliseconds kBeat{200};
  constexpr double kSecondsBetweenNotes = 60;
  for (Stopwatch since_note;;) {
    const bool is_done = done.wait_for(kBeat) == std::future_status::ready;
    const std::vector<std::string> states = world.all_gather(is_done ? "" : "busy");
    const auto busy = std::ranges::find_if_not(states, &std::string::empty);
    if (busy == states.end()) return;
    if (since_note.seconds() < kSecondsBetweenNotes) continue;
    log_info("Rank {} is still busy with its files", busy - states.begin());
    since_note = {};
  }
}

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

void agree_patiently(ProcessGroup& world, const std::function<void()>& work) {
  std::packaged_task<void()> task(work);
  std::future<void> done = task.get_future();
  std::future<void> in_touch = std::async(std::launch::async, [&] { keep_in_touch(world, done); });
  task();
  in_touch.get();
  agree(world, [&] { done.get(); });
}

std::string ask_first_rank(ProcessGroup& world, const std::function<std::string()>& work) {
  std::string answer;
  on_first_rank(world, [&] { answer = work(); });
  return world.all_gather(answer).front();
}

void on_first_rank(ProcessGroup& world, const std::function<void()>& work) {
  agree_patiently(world, [&] {
    if (world.rank() == 0) work();
  });
}

int64_t sum_over_ranks(ProcessGroup& world, int64_t value) {
  int64_t sum = 0;
  for (const std::string& each : world.all_gather(std::to_string(value))) sum += std::stoll(each);
  return sum;
}

int64_t largest_over_ranks(ProcessGroup& world, int64_t value) {
  for (const std::string& other : world.all_gather(std::to_string(value)))
    value = std::max<int64_t>(value, std::stoll(other));
  return value;
}

}  // namespace titan
