#include "torchtitan_cpp/optim/lr_schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace titan {

double learning_rate(const JobConfig& config, int64_t step) {
  const JobConfig::LrScheduler& options = config.lr_scheduler;
  const auto now = static_cast<double>(step);
  const auto total = static_cast<double>(options.total_steps.value_or(config.training.steps));
  const bool original = options.warmup_formula == "2024";
  auto warmup = static_cast<double>(config.training.warmup_steps);
  if (!original) warmup = std::min(warmup, total);
  if (now <= warmup) return config.optimizer.lr * now / (original ? warmup + 1 : warmup);

  double decay = std::max(total - warmup, 0.0);
  if (options.decay_ratio) decay = std::min(decay, std::nearbyint(total * *options.decay_ratio));
  const double progress = std::clamp((now - (total + 1 - decay)) / std::max(decay, 1.0), 0.0, 1.0);
  double shape = 1 - progress;
  if (options.decay_type == "sqrt") shape = 1 - std::sqrt(progress);
  if (options.decay_type == "cosine") shape = (1 + std::cos(std::numbers::pi * progress)) / 2;
  return config.optimizer.lr * (options.min_lr_factor + (1 - options.min_lr_factor) * shape);
}

}  // namespace titan
