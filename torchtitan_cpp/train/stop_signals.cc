#include "torchtitan_cpp/train/stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace titan {
namespace {

struct SignalState {
  std::atomic<bool> requested;
  std::atomic<bool> interrupted;
  std::atomic<int> exit_status;
};

SignalState& state() {
  static constinit SignalState instance{};
  return instance;
}

void on_signal(int number) {
  if (number == SIGINT && state().interrupted.exchange(true)) _exit(state().exit_status);
  state().requested = true;
}

}  // namespace

void catch_stop_signals(int exit_status) {
  state().exit_status = exit_status;
  static_cast<void>(
      std::signal(SIGXFSZ, SIG_IGN));  // so that a limit on file sizes is an error, like a full disk
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGTERM, SIGUSR1, SIGINT}) {
    check(sigaction(number, &action, nullptr) == 0, "cannot catch signal {}", number);
  }
}

bool stop_requested() { return state().requested; }

}  // namespace titan
