// Decides which steps are traced, and writes their traces.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/metrics/chrome_trace.h"
#include "torchtitan_cpp/runtime/executor.h"

namespace titan {

// Does nothing without profiling.enable_profiling. Talks to no other rank, but all must make the same calls.
class Profiler {
 public:
  // A piece of the host's work, until it goes. The programs enqueued meanwhile are profiled too.
  class Span : public Handle {
   public:
    Span(Profiler& profiler, const char* name, int64_t step);
    ~Span() override;

   private:
    Profiler& profiler_;
    HostSpan span_;
  };

  // The device and the executor outlive it.
  Profiler(const JobConfig& config, int64_t first_step, TracedRank rank, Device& device, Executor& executor,
           const Catalog& catalog);

  // Once the host has waited for the step. Writes the trace that ends with it, if there is one.
  void finish_step(int64_t step);

 private:
  // A trace that has begun. The next may begin before it ends, since the host runs ahead.
  struct Recording {
    std::unique_ptr<Timestamp> origin;
    Stopwatch since_origin;
    RankTimes trace;
  };

  // The step with which the trace of `step` ends, or 0 if it is not traced.
  int64_t end_of_trace(int64_t step) const;
  Recording& recording_until(int64_t end);

  JobConfig::Profiling options_;
  int64_t last_step_;
  std::string folder_;
  TracedRank rank_;
  Device& device_;
  Executor& executor_;
  const Catalog& catalog_;
  std::map<int64_t, Recording> recordings_;  // by their last steps
  std::unique_ptr<Stream> idle_stream_;  // reaches a timestamp at once, which ties its clock to the host's
};

}  // namespace titan
