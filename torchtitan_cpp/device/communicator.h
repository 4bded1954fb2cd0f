// Talking to other ranks. Every call is collective: all ranks of the group make it, in the same order.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/device/stream.h"
#include "torchtitan_cpp/graph/collective_spec.h"

namespace titan {

// Collectives on device memory. Each communicator is used with one stream.
class Communicator : public Handle {
 public:
  // Enqueues. `spec` outlives the work; `args` need not outlive the call.
  virtual void launch(const CollectiveSpec& spec, Stream& stream, std::span<void* const> args) = 0;
};

// Blocking collectives on host memory. Sums are taken in float32, in rank order. Different instances may run
// at once on different threads.
class HostCollectives : public Handle {
 public:
  virtual void run(const CollectiveSpec& spec, std::span<void* const> args) = 0;
};

// A set of processes. A wait that outlasts the timeout throws.
class ProcessGroup : public Handle {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Among the job's processes on this host, whatever the group.
  virtual int local_rank() const = 0;
  virtual int local_size() const = 0;

  // The ranks that pass the same `color`, ordered by `key`.
  virtual std::unique_ptr<ProcessGroup> split(int color, int key) = 0;

  // Each rank's message, in rank order. Also a barrier.
  virtual std::vector<std::string> all_gather(std::string_view message) = 0;

  // They do not depend on this object's lifetime.
  virtual std::unique_ptr<HostCollectives> host_collectives() = 0;

  // Not collective. Applies to every group of this process and their HostCollectives.
  virtual void set_timeout(double seconds) = 0;

  // Not collective. Ends every process of the job.
  [[noreturn]] virtual void abort(int status) = 0;
};

}  // namespace titan
