#include "torchtitan_cpp/metrics/wandb_logger.h"

#include <cstdlib>
#include <random>
#include <thread>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/config/json.h"

namespace titan {
namespace {

constexpr std::string_view kWandbScript =
#include "embedded/wandb_logger.py.txt"
    ;

constexpr std::string_view kHelperEnded =
    "its helper has ended. It needs Python with wandb, which scripts/enable_python.sh installs, and a login "
    "or WANDB_MODE=offline";

}  // namespace

std::string new_wandb_run() {
  if (const char* given = std::getenv("WANDB_RUN_ID"); given != nullptr && *given != '\0') return given;
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

WandbLogger::WandbLogger(const JobConfig& config, const std::string& id) {
  try {
    helper_.emplace(python_command(kWandbScript));
  } catch (const Refusal& cause) {
    give_up(cause.what());
  }
  send(format_json({{"id", id}, {"folder", config.job.dump_folder}, {"config", Json::parse(to_json(config))}},
                   -1));
}

void WandbLogger::write(int64_t step, std::span<const TaggedValue> values) {
  Json line = {{"step", step}};
  for (const TaggedValue& each : values) line[each.tag] = each.value;
  send(format_json(line, -1));
}

void WandbLogger::send(const std::string& line) {
  constexpr size_t kMostUnsentBytes = size_t{64} << 20;
  if (!helper_) return;
  unsent_ += line + '\n';
  if (!helper_->write(unsent_, false)) return give_up(kHelperEnded);
  if (unsent_.size() > kMostUnsentBytes) give_up("its helper has stopped reading");
}

// A job that fails or is stopped should leave soon.
void WandbLogger::finish(bool is_complete) {
  send(format_json({{"complete", is_complete}}, -1));
  for (const Stopwatch waited; helper_ && !helper_->exit_status();) {
    if (waited.seconds() > (is_complete ? 60 : 10))
      return give_up("its helper did not finish in time; `wandb sync` sends what it has");
    helper_->write(unsent_, false);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  if (helper_ && helper_->exit_status() != 0) give_up(kHelperEnded);
  helper_.reset();
}

void WandbLogger::give_up(std::string_view reason) {
  log_warning("Nothing more is logged to W&B: {}", reason);
  helper_.reset();
  unsent_.clear();
}

}  // namespace titan
