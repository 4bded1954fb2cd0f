#include "torchtitan_cpp/train/await_data.h"

#include <algorithm>

#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/stop_signals.h"

namespace titan {

bool await_data(ProcessGroup& world, DataLoader& loader) {
  constexpr double kBeatSeconds = 0.2;
  while (true) {
    const DataLoader::State state = loader.wait(kBeatSeconds);
    const auto states = gather_values(world, std::pair(state, stop_requested()));
    const auto any = [&](DataLoader::State wanted) {
      return std::ranges::any_of(states, [&](const auto& each) { return each.first == wanted; });
    };
    if (any(DataLoader::State::kFailed)) {
      agree(world, [&] {
        if (state == DataLoader::State::kFailed) loader.next_step();
      });
    }
    if (!any(DataLoader::State::kBusy)) return true;
    if (std::ranges::any_of(states, [](const auto& each) { return each.second; })) return false;
  }
}

}  // namespace titan
