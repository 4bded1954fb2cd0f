#include <charconv>
#include <cstdlib>
#include <optional>
#include <sstream>

#include "torchtitan_cpp/backends/mpi/world.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {
namespace {

// LOG_RANK lists the ranks that log more than errors.
bool is_logging_rank(int rank) {
  const char* variable = std::getenv("LOG_RANK");
  if (variable == nullptr || *variable == '\0') return rank == 0;
  std::istringstream list(variable);
  bool listed = false;
  for (std::string item; std::getline(list, item, ',');) {
    int number = 0;
    const auto [end, error] = std::from_chars(item.data(), item.data() + item.size(), number);
    if (error != std::errc() || *end != '\0')
      refuse("LOG_RANK is \"{}\", but must list ranks, as in 0 or 0,3", variable);
    listed = listed || number == rank;
  }
  return listed;
}

}  // namespace

int train_command(Arguments arguments, const DeviceOpener& open_device) {
  const std::unique_ptr<ProcessGroup> world = mpi::join_world();
  configure_log(world->rank(), true);
  // Outside the try block: taking it down waits for its streams, which after a failure may wait for other
  // ranks.
  std::optional<Trainer> trainer;
  try {
    JobConfig config;
    agree(*world, [&] {
      configure_log(world->rank(), !is_logging_rank(world->rank()));
      config = load_job_config(arguments);
    });
    trainer.emplace(config, *world, open_device).train();
    return 0;
  } catch (const SharedFailure& cause) {
    if (world->rank() == 0) write_log(Severity::kError, cause.what());
    return cause.is_refusal() ? kExitRefused : kExitFailed;
  } catch (const std::exception& cause) {
    write_log(Severity::kError, cause.what());
    world->abort(kExitFailed);
  }
  return kExitFailed;
}

}  // namespace titan
