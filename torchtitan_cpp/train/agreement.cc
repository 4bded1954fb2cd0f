#include "torchtitan_cpp/train/agreement.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/gather.h"

namespace titan {
namespace {

struct WorkOutcome {
  bool has_failed = false;
  bool is_refusal = false;
  std::string cause;

  static auto fields(auto& self) { return std::tie(self.has_failed, self.is_refusal, self.cause); }
};

// Returns once every rank is done.
void keep_in_touch(ProcessGroup& world, const std::future<void>& done) {
  constexpr std::chrono::milliseconds kBeat{200};
  constexpr double kSecondsBetweenNotes = 60;
  for (Stopwatch since_note;;) {
    const bool is_done = done.wait_for(kBeat) == std::future_status::ready;
    const std::vector<uint8_t> states = gather_values<uint8_t>(world, is_done ? 1 : 0);
    const auto busy = std::ranges::find(states, 0);
    if (busy == states.end()) return;
    if (since_note.seconds() < kSecondsBetweenNotes) continue;
    log_info("Rank {} is still busy with its files", busy - states.begin());
    since_note = {};
  }
}

}  // namespace

void agree(ProcessGroup& world, const std::function<void()>& work) {
  WorkOutcome outcome;
  try {
    work();
  } catch (const Refusal& cause) {
    outcome = {true, true, cause.what()};
  } catch (const std::exception& cause) {
    outcome = {true, false, cause.what()};
  }
  const std::vector<WorkOutcome> outcomes = gather_values(world, outcome);
  const auto first = std::ranges::find_if(outcomes, &WorkOutcome::has_failed);
  if (first == outcomes.end()) return;
  const bool everywhere = std::ranges::all_of(outcomes, &WorkOutcome::has_failed);
  const std::string where = everywhere ? "" : fmt::format("on rank {}: ", first - outcomes.begin());
  throw SharedFailure(where + first->cause, first->is_refusal);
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
  for (const int64_t each : gather_values(world, value)) sum += each;
  return sum;
}

int64_t largest_over_ranks(ProcessGroup& world, int64_t value) {
  return std::ranges::max(gather_values(world, value));
}

}  // namespace titan
