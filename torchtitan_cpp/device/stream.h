// Ordered queues of work, with CUDA's semantics on every backend. One host thread drives a device.
#pragma once

#include <cstddef>
#include <cstdint>

namespace titan {

// The base of every backend object: one owner, no copies.
class Handle {
 public:
  Handle() = default;
  virtual ~Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
};

// An allocation, aligned to 256 bytes, with undefined content.
class Memory : public Handle {
 public:
  virtual std::byte* data() const = 0;
};

class Event : public Handle {
 public:
  // Blocks the host until the latest record has been reached. Throws as Stream::synchronize does.
  virtual void synchronize() = 0;
};

// A reading of the device's clock, which runs on while the device is idle.
class Timestamp : public Handle {
 public:
  // Once the host has waited for work that follows both. On CUDA it has only seven significant digits.
  virtual double seconds_since(const Timestamp& other) const = 0;
};

// Every call but synchronize() only enqueues.
class Stream : public Handle {
 public:
  virtual void record(Event& event) = 0;

  // Reads the clock when the stream gets here; if this is captured, at every replay.
  virtual void stamp(Timestamp& timestamp) = 0;

  // Later work waits for the event's latest record at the time of this call, if there is one.
  virtual void wait(Event& event) = 0;

  // `host` comes from Device::allocate_host, and is read or written when the stream reaches the copy. One
  // aligned 32-bit word reaches the host whole, so a thread may poll it.
  virtual void copy_to_device(void* device, const void* host, int64_t bytes) = 0;
  virtual void copy_to_host(void* host, const void* device, int64_t bytes) = 0;

  // Blocks the host. Throws if work on any stream of the device failed, or the device's timeout passed.
  virtual void synchronize() = 0;
};

}  // namespace titan
