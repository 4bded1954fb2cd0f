#include "torchtitan_cpp/train/await_data.h"

#include <algorithm>

#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/stop_signals.h"

namespace titan {

bool await_data(ProcessGroup& world, DataLoader& loader) {
  constexpr double kBeatSeconds = 0.2;
  while (true) {
    const DataLoader::State state = loader.wait(kBeatSeconds);
    const std::vector<std::string> reports = world.all_gather(
        fmt::format("{}{}{}", state == DataLoader::State::kFailed ? "F" : "",
                    state == DataLoader::State::kBusy ? "B" : "", stop_requested() ? "S" : ""));
    const auto any = [&](char letter) {
      return std::ranges::any_of(reports, [&](auto& report) { return report.find(letter) != report.npos; });
    };
    if (any('F')) {
      agree(world, [&] {
        if (state == DataLoader::State::kFailed) loader.next_step();
      });
    }
    if (!any('B')) return true;
    if (any('S')) return false;
  }
}

}  // namespace titan
