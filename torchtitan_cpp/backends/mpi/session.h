// This process's use of MPI, from initialisation to finalisation, and how it waits. Thread-safe.
#pragma once

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/stream.h"

namespace titan::mpi {

// Makes text for an error message, only if one is needed.
using Describe = std::function<std::string()>;

// Ends every process of the job.
[[noreturn]] void abort_job(int status);

class Session : public Handle {
 public:
  Session();
  ~Session() override;

  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  int world_rank() const { return world_rank_; }

  // Equal on ranks that share a host.
  int host() const { return host_; }

  // A valid MPI tag that carries as much of `fingerprint` as fits.
  int tag_for(uint64_t fingerprint) const { return static_cast<int>(fingerprint % tag_limit_); }

  void set_timeout(double seconds) { timeout_ = seconds; }

  // Throws, and makes every other wait throw. Nothing then drives MPI, so it leaves the buffers of unfinished
  // requests alone.
  [[noreturn]] void break_off(const std::string& message);

  // Breaks off unless `code` is MPI_SUCCESS.
  void expect_success(int code, std::string_view call);

  // Throws if the session is broken, or if `waited` has passed the timeout.
  void check_deadline(const Stopwatch& waited, const Describe& awaited);

  // Yields, then sleeps, until all requests are complete. `statuses` has one element per request.
  void wait(std::span<MPI_Request> requests, std::span<MPI_Status> statuses, const Describe& awaited);
  void wait(MPI_Request request, std::string_view awaited);

 private:
  void find_neighbours();
  void throw_if_broken();

  int world_rank_ = 0;
  int local_rank_ = 0;
  int local_size_ = 1;
  int host_ = 0;
  uint64_t tag_limit_ = 0;
  std::atomic<double> timeout_ = 300;
  std::mutex mutex_;
  std::string first_error_;  // guarded by mutex_; empty while all is well
};

}  // namespace titan::mpi
