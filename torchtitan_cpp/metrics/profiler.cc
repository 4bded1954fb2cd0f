#include "torchtitan_cpp/metrics/profiler.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {

Profiler::Span::Span(Profiler& profiler, const char* name, int64_t step)
    : profiler_(profiler), span_{name, step} {
  if (!profiler_.options_.enable_profiling) return;
  const int64_t end = profiler_.end_of_trace(step);
  if (end > 0) span_.time.begin = profiler_.recording_until(end).since_origin.seconds();
  profiler_.executor_.observe(end > 0 ? Observation::kTimes : Observation::kRanges);
  profiler_.device_.push_range(fmt::format("{} {}", name, step));
}

Profiler::Span::~Span() {
  if (!profiler_.options_.enable_profiling) return;
  profiler_.device_.pop_range();
  profiler_.executor_.observe(Observation::kNone);
  const auto found = profiler_.recordings_.find(profiler_.end_of_trace(span_.step));
  if (found == profiler_.recordings_.end()) return;
  span_.time.end = found->second.since_origin.seconds();
  found->second.trace.host.push_back(span_);
}

Profiler::Profiler(const JobConfig& config, int64_t first_step, TracedRank rank, Device& device,
                   Executor& executor, const Catalog& catalog)
    : options_(config.profiling),
      last_step_(config.training.steps),
      folder_(std::filesystem::path(config.job.dump_folder) / options_.save_traces_folder),
      rank_(std::move(rank)),
      device_(device),
      executor_(executor),
      catalog_(catalog) {
  if (!options_.enable_profiling) return;
  create_folder(folder_);
  idle_stream_ = device_.create_stream(StreamRole::kCommunication);
  const int64_t first_traced = round_up(first_step, options_.profile_freq) - options_.profiler_active + 1;
  if (first_traced > last_step_) {
    log_warning("No step will be traced: profiling.profile_freq is {}, and the run ends with step {}",
                options_.profile_freq, last_step_);
  }
}

int64_t Profiler::end_of_trace(int64_t step) const {
  const int64_t end = round_up(step, options_.profile_freq);
  return end - step < options_.profiler_active ? std::min(end, last_step_) : 0;
}

Profiler::Recording& Profiler::recording_until(int64_t end) {
  if (const auto found = recordings_.find(end); found != recordings_.end()) return found->second;
  std::unique_ptr<Timestamp> origin = device_.create_timestamp();
  idle_stream_->stamp(*origin);
  idle_stream_->synchronize();
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return recordings_[end] = {.origin = std::move(origin), .trace = {.origin_nanoseconds = now.count()}};
}

void Profiler::finish_step(int64_t step) {
  auto ended = recordings_.extract(step);
  if (ended.empty()) return;
  RankTimes& trace = ended.mapped().trace;
  trace.runs = executor_.take_times(step, *ended.mapped().origin);
  const std::string text = chrome_trace(trace, rank_, catalog_);
  const std::string folder = fmt::format("{}/iteration_{}", folder_, step);
  try {
    create_folder(folder);
    write_file_atomically(fmt::format("{}/rank{}_trace.json", folder, rank_.rank), text);
    log_info("Wrote each rank's trace to {}", folder);
  } catch (const Error& error) {
    log_warning("{}", error.what());  // a full disk should not cost the run
  }
}

}  // namespace titan
