// Makes every rank share one outcome, so that a bad input ends the job at once and with one message.
#pragma once

#include <functional>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan {

// Thrown on every rank at the same point, so they can all leave in good order.
class SharedFailure : public Error {
 public:
  SharedFailure(const std::string& message, bool is_refusal) : Error(message), is_refusal_(is_refusal) {}

  bool is_refusal() const { return is_refusal_; }

 private:
  bool is_refusal_;
};

// Runs `work`, which must not talk to other ranks. If it throws on any rank, throws a SharedFailure with the
// first such rank's message on all. Collective.
void agree(ProcessGroup& world, const std::function<void()>& work);

// Like agree(), for work that may outlast the timeout. A second thread keeps in touch with the other ranks
// meanwhile, so one that dies or freezes is still noticed in time.
void agree_patiently(ProcessGroup& world, const std::function<void()>& work);

// Like agree_patiently(), with rank 0 alone doing the work. Returns its answer on every rank.
std::string ask_first_rank(ProcessGroup& world, const std::function<std::string()>& work);
void on_first_rank(ProcessGroup& world, const std::function<void()>& work);

// The largest of the ranks' values, and their sum. Collective.
int64_t largest_over_ranks(ProcessGroup& world, int64_t value);
int64_t sum_over_ranks(ProcessGroup& world, int64_t value);

}  // namespace titan
