#include "torchtitan_cpp/metrics/metrics_logger.h"

#include <cmath>
#include <filesystem>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

void set_aside(const std::string& path, const std::string& folder) {
  if (!std::filesystem::is_regular_file(path) || std::filesystem::is_empty(path)) return;
  int number = 1;
  const auto name = [&] { return fmt::format("{}/metrics.{}.jsonl", folder, number); };
  while (std::filesystem::exists(name())) ++number;
  std::filesystem::rename(path, name());
  log_info("An earlier run's metrics are now in {}", name());
}

// A job that was killed, or whose disk was full, may have left half a line.
void drop_torn_line(const std::string& path) {
  if (!std::filesystem::exists(path)) return;
  const size_t whole_lines = MappedFile(path).bytes().rfind('\n') + 1;
  std::filesystem::resize_file(path, whole_lines);
}

std::string by_collective(const std::array<int64_t, 4>& values) {
  return fmt::format(R"({{"all_gather": {}, "reduce_scatter": {}, "all_reduce": {}, "send": {}}})", values[0],
                     values[1], values[2], values[3]);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

MetricsLogger::MetricsLogger(const JobConfig& config, const RunFacts& facts,
                             std::optional<LossWindow> resumed)
    : facts_(facts),
      options_(config.metrics),
      last_step_(config.training.steps),
      path_(config.job.dump_folder + "/metrics.jsonl"),
      window_(resumed.value_or(LossWindow{})) {
  if (!facts.writes_file) return;
  if (resumed) {
    drop_torn_line(path_);
  } else {
    set_aside(path_, config.job.dump_folder);
  }
  file_.open(path_, std::ios::app);
  if (!file_) refuse("cannot write {}; choose another job.dump_folder", path_);
}

void MetricsLogger::record(const StepMetrics& metrics) {
  latest_ = metrics;
  ++clocked_steps_;
  ++window_.steps;
  window_.sum += metrics.loss;
  const bool is_due = metrics.step == 1 || metrics.step == last_step_ || metrics.step % options_.log_freq == 0;
  if (is_due || metrics.step == validated_step_) flush();
}

void MetricsLogger::record_validation(int64_t step, double loss) {
  validated_step_ = step;
  validation_loss_ = loss;
}

void MetricsLogger::flush() {
  if (clocked_steps_ == 0) return;
  StepMetrics line = latest_;
  line.loss = window_.sum / static_cast<double>(window_.steps);
  const double tokens_per_second =
      static_cast<double>(clocked_steps_ * facts_.tokens_per_step) / clock_.seconds();
  window_ = {};
  clock_ = {};
  clocked_steps_ = 0;
  if (facts_.writes_file) write_line(line, tokens_per_second);
  log_line(line, tokens_per_second);
}

void MetricsLogger::write_line(const StepMetrics& metrics, double tokens_per_second) {
  std::string validation;
  if (metrics.step == validated_step_) {
    validation = R"(, "validation_loss": )" +
                 (std::isfinite(validation_loss_) ? fmt::format("{}", validation_loss_) : "null");
  }
  file_ << fmt::format(R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens_per_second": {:.1f}, )"
                       R"("peak_memory_bytes": {}, "comm_bytes": {}, "comm_calls": {}{}}})"
                       "\n",
                       metrics.step, metrics.loss, metrics.grad_norm, metrics.lr, tokens_per_second,
                       facts_.peak_memory_bytes, by_collective(metrics.traffic.bytes),
                       by_collective(metrics.traffic.calls), validation)
        << std::flush;
  if (file_) return;
  // A full disk should not cost the run.
  log_warning("could not write step {} to {}", metrics.step, path_);
  file_.clear();
}

void MetricsLogger::log_line(const StepMetrics& metrics, double tokens_per_second) const {
  enum Colour : uint8_t { kRed = 31, kGreen, kYellow, kBlue, kMagenta, kCyan, kWhite };
  std::string line;
  const auto add = [&](Colour colour, const std::string& text) {
    if (!line.empty()) line += "  ";
    line += options_.enable_color_printing ? fmt::format("\033[{}m{}\033[39m", int{colour}, text) : text;
  };
  const double per_device = tokens_per_second / facts_.ranks;
  add(kCyan, fmt::format("step: {:2}", metrics.step));
  add(kGreen, fmt::format("loss: {:7.4f}", metrics.loss));
  if (metrics.step == validated_step_) add(kGreen, fmt::format("validation_loss: {:7.4f}", validation_loss_));
  add(kRed, fmt::format("grad_norm: {:7.4f}", metrics.grad_norm));
  add(kYellow, fmt::format("memory: {}", format_bytes(facts_.peak_memory_bytes)));
  add(kBlue, fmt::format("wps: {}", format_count(std::llround(per_device))));
  if (facts_.peak_flops > 0)
    add(kMagenta, fmt::format("mfu: {:.2f}%", 100 * facts_.flops_per_token * per_device / facts_.peak_flops));
  const double tokens_left =
      static_cast<double>(last_step_ - metrics.step) * static_cast<double>(facts_.tokens_per_step);
  add(kWhite, fmt::format("left: {}", format_duration(tokens_left / tokens_per_second)));
  log_info("{}", line);
}

}  // namespace titan
