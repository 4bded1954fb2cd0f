// Ends a job that has failed or hangs, with one account of why.
//
// The first rank to fail says so in the traces folder, and speaks for the job. Each rank's watchdog thread
// looks there while the rank makes no progress, and answers with its flight record. From the answers, and
// from who gives none, the speaker tells which rank held up the others.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "torchtitan_cpp/train/comm_traces.h"

namespace titan {

class Watchdog : public Handle {
 public:
  // Collective. `world` outlives it. A job that hangs is aborted with `hang_status`.
  Watchdog(const JobConfig& config, ProcessGroup& world, int hang_status);

  // The world, with its calls recorded and its timeout applied to waits that have no deadline of their own,
  // such as a launch into a GPU's full queue.
  ProcessGroup& world() { return watched_world_ ? *watched_world_ : world_; }

  // Null if comm.trace_buf_size is 0, or the job has one rank.
  FlightRecorder* recorder() { return recorder_.get(); }

  const std::vector<std::string>& hosts() const { return hosts_; }  // by rank

  // Reports a failure that the other ranks may not know of, and ends them all. Any thread may call it.
  [[noreturn]] void abort(const std::exception& cause, int status);

 private:
  class WatchedGroup;

  void watch(const std::stop_token& stop, int hang_status);
  void write_trace(const std::string& error);
  std::string inquire(const std::string& error) const;

  ProcessGroup& world_;
  std::vector<std::string> hosts_;
  CommTraces traces_;
  std::unique_ptr<FlightRecorder> recorder_;
  std::unique_ptr<ProcessGroup> watched_world_;
  std::atomic<double> timeout_seconds_;
  std::mutex reporting_;
  std::jthread thread_;
};

// Ends the process with `status` unless it is destroyed in time. For calls that cannot time out.
class Deadline : public Handle {
 public:
  Deadline(double seconds, std::string awaited, int status);

 private:
  std::jthread thread_;
};

}  // namespace titan
