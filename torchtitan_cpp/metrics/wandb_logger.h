// Weights & Biases, through its own client in a helper process (wandb_logger.py).
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "torchtitan_cpp/base/helper_process.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/metrics/tensorboard.h"

namespace titan {

// $WANDB_RUN_ID, or else a random id.
std::string new_wandb_run();

// Only the end waits for the helper, for a limited time. If it fails, that is a warning.
class WandbLogger {
 public:
  // Goes on with the run `id` if there is one.
  WandbLogger(const JobConfig& config, const std::string& id);
  ~WandbLogger() { finish(false); }
  WandbLogger(const WandbLogger&) = delete;
  WandbLogger& operator=(const WandbLogger&) = delete;

  void write(int64_t step, std::span<const TaggedValue> values);
  void finish(bool is_complete);

 private:
  void send(const std::string& line);
  void give_up(std::string_view reason);

  std::optional<HelperProcess> helper_;
  std::string unsent_;
};

}  // namespace titan
