#include "torchtitan_cpp/metrics/metrics_logger.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

// A job that was killed, or whose disk is full, may have written half a line.
void drop_torn_line(const std::string& path) {
  if (!std::filesystem::is_regular_file(path)) return;
  const size_t whole_lines = MappedFile(path).bytes().rfind('\n') + 1;
  std::error_code ignored;
  std::filesystem::resize_file(path, whole_lines, ignored);
}

// Opened each time, so that no buffer holds the rest of a line that did not fit.
bool append_whole(const std::string& path, std::string_view line) {
  std::ofstream file(path, std::ios::app);
  file << line;
  file.close();
  if (!file) drop_torn_line(path);
  return !file.fail();
}

std::string by_collective(const std::array<int64_t, 4>& values) {
  return fmt::format(R"({{"all_gather": {}, "reduce_scatter": {}, "all_reduce": {}, "send": {}}})", values[0],
                     values[1], values[2], values[3]);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// A rank's standard error is a pipe to mpirun, so on a terminal the launcher sets CLICOLOR_FORCE.
bool log_shows_colour() {
  if (!environment_variable("NO_COLOR").empty()) return false;
  const std::string_view forced = environment_variable("CLICOLOR_FORCE");
  if (!forced.empty() && forced != "0") return true;
  return isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb";
}

}  // namespace

MetricsLogger::MetricsLogger(const JobConfig& config, ProcessGroup& world, RunFacts facts, LossWindow resumed)
    : world_(world),
      facts_(std::move(facts)),
      options_(config.metrics),
      colours_(options_.enable_color_printing && log_shows_colour()),
      last_step_(config.training.steps),
      path_(config.job.dump_folder + "/metrics.jsonl"),
      window_(resumed) {
  if (!facts_.tensorboard_folder.empty()) {
    events_.emplace(facts_.tensorboard_folder, facts_.first_step);
    log_info("TensorBoard: writing to {}", facts_.tensorboard_folder);
  }
  if (world_.rank() != 0) return;
  drop_torn_line(path_);
  if (!append_whole(path_, "")) refuse("cannot write {}; choose another job.dump_folder", path_);
}

void MetricsLogger::record_validation(int64_t step, double loss) {
  validated_step_ = step;
  validation_loss_ = loss;
}

void MetricsLogger::record(const StepMetrics& metrics) {
  latest_ = metrics;
  ++window_.steps;
  window_.sum += metrics.loss;
  ++stretch_.steps;
  stretch_.seconds += metrics.seconds;
  stretch_.loading_seconds += loading_seconds_[metrics.step];
  stretch_.largest_own_loss = std::max(stretch_.largest_own_loss, metrics.own_loss);
  loading_seconds_.erase(metrics.step);
  const bool is_due =
      metrics.step == 1 || metrics.step == last_step_ || metrics.step % options_.log_freq == 0;
  if (is_due || metrics.step == validated_step_) flush();
}

void MetricsLogger::flush() {
  if (stretch_.steps == 0) return;
  if (world_.rank() == 0) write_line();
  log_line();
  if (options_.enable_tensorboard) write_events();
  window_ = {};
  stretch_ = {};
}

double MetricsLogger::tokens_per_second() const {
  return static_cast<double>(stretch_.steps * facts_.tokens_per_step) / stretch_.seconds;
}

double MetricsLogger::flops_per_device() const {
  return facts_.flops_per_token * tokens_per_second() / world_.size();
}

void MetricsLogger::write_line() {
  std::string validation;
  if (latest_.step == validated_step_) {
    validation = R"(, "validation_loss": )" +
                 (std::isfinite(validation_loss_) ? fmt::format("{}", validation_loss_) : "null");
  }
  const std::string line = fmt::format(
      R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens_per_second": {:.1f}, )"
      R"("peak_memory_bytes": {}, "comm_bytes": {}, "comm_calls": {}{}}})"
      "\n",
      latest_.step, mean_loss(), latest_.grad_norm, latest_.lr, tokens_per_second(), facts_.peak_memory_bytes,
      by_collective(latest_.traffic.bytes), by_collective(latest_.traffic.calls), validation);
  // A full disk should not cost the run.
  if (!append_whole(path_, line)) log_warning("could not write step {} to {}", latest_.step, path_);
}

// The tags are torchtitan's, so that its dashboards and scripts work. It renamed "wps" in time.
void MetricsLogger::write_events() {
  double largest_loss = mean_loss();  // which may include steps from before a resume
  for (const std::string& loss : world_.all_gather(fmt::format("{}", stretch_.largest_own_loss))) {
    largest_loss = std::max(largest_loss, std::stod(loss));
  }
  if (!events_) return;
  const auto steps = static_cast<double>(stretch_.steps);
  const double per_device = tokens_per_second() / world_.size();
  const auto bytes =
      static_cast<double>(options_.rank_0_only ? facts_.peak_memory_bytes : facts_.own_memory_bytes);
  const double gibibytes = std::ldexp(bytes, -30);
  const double percent = 100 * bytes / static_cast<double>(facts_.available_bytes);
  std::vector<TaggedValue> values = {
      {"loss_metrics/global_avg_loss", mean_loss()},
      {"loss_metrics/global_max_loss", largest_loss},
      {"grad_norm", latest_.grad_norm},
      {"lr", latest_.lr},
      {"wps", per_device},
      {"throughput(tps)", per_device},
      {"tflops", flops_per_device() / 1e12},
      {"time_metrics/end_to_end(s)", stretch_.seconds / steps},
      {"time_metrics/data_loading(s)", stretch_.loading_seconds / steps},
      {"time_metrics/data_loading(%)", 100 * stretch_.loading_seconds / stretch_.seconds},
      {"memory/max_active(GiB)", gibibytes},
      {"memory/max_active(%)", percent},
      {"memory/max_reserved(GiB)", gibibytes},
      {"memory/max_reserved(%)", percent},
  };
  if (facts_.peak_flops > 0) values.push_back({"mfu(%)", 100 * flops_per_device() / facts_.peak_flops});
  if (latest_.step == validated_step_) values.push_back({"validation_metrics/loss", validation_loss_});
  events_->write(latest_.step, values);
}

void MetricsLogger::log_line() const {
  enum Colour : uint8_t { kRed = 31, kGreen, kYellow, kBlue, kMagenta, kCyan, kWhite };
  std::string line;
  const auto add = [&](Colour colour, const std::string& text) {
    if (!line.empty()) line += "  ";
    line += colours_ ? fmt::format("\033[{}m{}\033[39m", int{colour}, text) : text;
  };
  add(kCyan, fmt::format("step: {:2}", latest_.step));
  add(kGreen, fmt::format("loss: {:7.4f}", mean_loss()));
  if (latest_.step == validated_step_) add(kGreen, fmt::format("validation_loss: {:7.4f}", validation_loss_));
  add(kRed, fmt::format("grad_norm: {:7.4f}", latest_.grad_norm));
  add(kYellow, fmt::format("memory: {}", format_bytes(facts_.peak_memory_bytes)));
  add(kBlue, fmt::format("wps: {}", format_count(std::llround(tokens_per_second() / world_.size()))));
  if (facts_.peak_flops > 0)
    add(kMagenta, fmt::format("mfu: {:.2f}%", 100 * flops_per_device() / facts_.peak_flops));
  const double tokens_left =
      static_cast<double>(last_step_ - latest_.step) * static_cast<double>(facts_.tokens_per_step);
  add(kWhite, fmt::format("left: {}", format_duration(tokens_left / tokens_per_second())));
  log_info("{}", line);
}

}  // namespace titan
