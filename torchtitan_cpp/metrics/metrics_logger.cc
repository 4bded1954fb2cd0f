#include "torchtitan_cpp/metrics/metrics_logger.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <utility>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/device/gather.h"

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

OrderedJson by_collective(const std::array<int64_t, kCollectiveKindCount>& values) {
  return {{"all_gather", values[0]},
          {"reduce_scatter", values[1]},
          {"all_reduce", values[2]},
          {"send", values[3]},
          {"all_to_all", values[4]}};
}

double ratio(auto part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

// The first set's loss stands for all, and those with names are listed too.
void add_validation_losses(const std::string& key, const ValidationLosses& losses, OrderedJson& line) {
  if (losses.empty()) return;
  line[key + "_loss"] = losses.front().second;
  for (const auto& [name, loss] : losses) {
    if (!name.empty()) line[key + "_losses"][name] = loss;
  }
}

void add_validation_scalars(const ValidationLosses& losses, std::vector<TaggedValue>& values) {
  values.push_back({"validation_metrics/loss", losses.front().second});
  for (const auto& [name, loss] : losses) {
    if (!name.empty()) values.push_back({"validation_metrics/loss/" + name, loss});
  }
}

std::string describe_losses(const ValidationLosses& losses) {
  std::vector<std::string> parts;
  for (const auto& [name, loss] : losses)
    parts.push_back(fmt::format("validation_loss{}{}: {:7.4f}", name.empty() ? "" : "/", name, loss));
  return fmt::format("{}", fmt::join(parts, "  "));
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
  if (options_.enable_wandb) wandb_.emplace(config, facts_.wandb_run);
}

void MetricsLogger::record_validation(int64_t step, ValidationLosses losses) {
  if (losses.empty()) return;
  validated_step_ = step;
  validation_losses_ = std::move(losses);
}

void MetricsLogger::record_baseline(ValidationLosses losses) {
  if (losses.empty()) return;
  baseline_ = std::move(losses);
  log_info("Before training: {}", describe_losses(baseline_));
  std::vector<TaggedValue> values;
  add_validation_scalars(baseline_, values);
  write_scalars(0, values);
}

void MetricsLogger::finish() {
  if (wandb_) wandb_->finish(true);
}

void MetricsLogger::record(const StepMetrics& metrics) {
  latest_ = metrics;
  ++window_.steps;
  window_.labels += metrics.labels;
  window_.sum += metrics.loss * static_cast<double>(metrics.labels);
  facts_.tokens_seen += metrics.tokens;
  stretch_.tokens += metrics.tokens;
  stretch_.corpora.resize(metrics.corpora.size());
  for (size_t i = 0; i < metrics.corpora.size(); ++i) {
    stretch_.corpora[i].tokens += metrics.corpora[i].tokens;
    stretch_.corpora[i].labels += metrics.corpora[i].labels;
    stretch_.corpora[i].loss_sum += metrics.corpora[i].loss_sum;
  }
  ++stretch_.steps;
  stretch_.roomy_steps += metrics.was_roomy ? 1 : 0;
  stretch_.repeated_steps += metrics.was_repeated ? 1 : 0;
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
  if (options_.enable_tensorboard || options_.enable_wandb) write_events();
  window_ = {};
  stretch_ = {};
}

double MetricsLogger::tokens_per_second() const {
  return static_cast<double>(stretch_.tokens) / stretch_.seconds;
}

double MetricsLogger::flops_per_device() const {
  return facts_.flops_per_token * tokens_per_second() / world_.size();
}

void MetricsLogger::write_scalars(int64_t step, const std::vector<TaggedValue>& values) {
  if (events_) events_->write(step, values);
  if (wandb_) wandb_->write(step, values);
}

void MetricsLogger::write_line() {
  OrderedJson line = {{"step", latest_.step},
                      {"loss", mean_loss()},
                      {"grad_norm", latest_.grad_norm},
                      {"lr", latest_.lr},
                      {"tokens_per_second", std::round(10 * tokens_per_second()) / 10},
                      {"peak_memory_bytes", facts_.peak_memory_bytes},
                      {"comm_bytes", by_collective(latest_.traffic.bytes)},
                      {"comm_calls", by_collective(latest_.traffic.calls)},
                      {"tokens_seen", facts_.tokens_seen},
                      {"label_tokens", window_.labels}};
  for (size_t i = 0; i < stretch_.corpora.size(); ++i) {
    const CorpusMetrics& corpus = stretch_.corpora[i];
    line["corpora"][facts_.corpora.at(i)] = {{"share", ratio(corpus.tokens, stretch_.tokens)},
                                             {"loss", ratio(corpus.loss_sum, corpus.labels)}};
  }
  if (!latest_.imbalance.empty()) {
    line["aux_loss"] = latest_.aux_loss;
    for (const auto& [layer, imbalance] : latest_.imbalance)
      line["expert_imbalance"][std::to_string(layer)] = std::round(1e4 * imbalance) / 1e4;
    line["repeated_steps"] = stretch_.repeated_steps;
    line["roomy_steps"] = stretch_.roomy_steps;
  }
  add_validation_losses("initial_validation", std::exchange(baseline_, {}), line);
  if (latest_.step == validated_step_) add_validation_losses("validation", validation_losses_, line);
  // A full disk should not cost the run.
  if (!append_whole(path_, format_json_line(line) + '\n'))
    log_warning("could not write step {} to {}", latest_.step, path_);
}

// The tags are torchtitan's, so that its dashboards and scripts work. It renamed "wps" in time.
void MetricsLogger::write_events() {
  // The mean may include steps from before a resume.
  const double largest_loss =
      std::max(mean_loss(), std::ranges::max(gather_values(world_, stretch_.largest_own_loss)));
  if (!events_ && !wandb_) return;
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
      {"n_tokens_seen", static_cast<double>(facts_.tokens_seen)},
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
  if (latest_.step == validated_step_) add_validation_scalars(validation_losses_, values);
  for (size_t i = 0; i < stretch_.corpora.size(); ++i) {
    const CorpusMetrics& corpus = stretch_.corpora[i];
    values.push_back({"corpus_share/" + facts_.corpora.at(i), ratio(corpus.tokens, stretch_.tokens)});
    if (corpus.labels > 0)
      values.push_back({"corpus_loss/" + facts_.corpora.at(i), ratio(corpus.loss_sum, corpus.labels)});
  }
  if (!latest_.imbalance.empty()) values.push_back({"loss_metrics/aux_loss", latest_.aux_loss});
  for (const auto& [layer, imbalance] : latest_.imbalance)
    values.push_back({fmt::format("expert_imbalance/{}", layer), imbalance});
  write_scalars(latest_.step, values);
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
  if (latest_.step == validated_step_) add(kGreen, describe_losses(validation_losses_));
  if (!latest_.imbalance.empty()) {
    const double worst = std::ranges::max(latest_.imbalance | std::views::values);
    add(kGreen, fmt::format("aux_loss: {:6.4f}  imbalance: {:.2f}", latest_.aux_loss, worst));
  }
  if (stretch_.roomy_steps > 0)
    add(kYellow, fmt::format("roomy: {} of {} steps", stretch_.roomy_steps, stretch_.steps));
  add(kRed, fmt::format("grad_norm: {:7.4f}", latest_.grad_norm));
  add(kYellow, fmt::format("memory: {}", format_bytes(facts_.peak_memory_bytes)));
  add(kBlue, fmt::format("wps: {}", format_count(std::llround(tokens_per_second() / world_.size()))));
  if (facts_.peak_flops > 0)
    add(kMagenta, fmt::format("mfu: {:.2f}%", 100 * flops_per_device() / facts_.peak_flops));
  add(kWhite, fmt::format("left: {}", format_duration(ratio(last_step_ - latest_.step, stretch_.steps) *
                                                      stretch_.seconds)));
  log_info("{}", line);
}

}  // namespace titan
