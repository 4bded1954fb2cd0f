// How the bytes of a collective travel. In a delivery, every rank fills its outbox, posts it, and reads what
// the others posted. The algorithms above this are the same for every mailbox, and so are the bits they
// produce.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "torchtitan_cpp/backends/mpi/transport.h"

namespace titan::mpi {

constexpr int64_t kCacheLine = 64;

// The bytes of one outbox. Large enough to make deliveries few, and small enough that all ranks' outboxes
// together stay at a few MiB.
constexpr int64_t outbox_bytes(int ranks) {
  constexpr int64_t kKiB = 1024;
  const int64_t share = std::clamp(4096 * kKiB / ranks, 32 * kKiB, 512 * kKiB);
  return std::max(share / kCacheLine, int64_t{ranks}) * kCacheLine;
}

// Rank r is sent the `bytes` at `r * stride` in each outbox. With a stride of 0, all are sent the same.
struct Delivery {
  int64_t bytes = 0;
  int64_t stride = 0;
  uint64_t fingerprint = 0;  // of the operation; ranks that disagree get an error
};

class Mailbox : public Handle {
 public:
  // Where the next delivery is written. Filling it does not disturb the last delivery's inboxes of other
  // ranks.
  virtual std::byte* outbox() = 0;

  // Returns once every rank has posted.
  virtual void post(const Delivery& delivery, const Describe& operation) = 0;

  // What another rank sent to this one in the last delivery.
  virtual const std::byte* inbox(int sender) const = 0;
};

// Point-to-point messages, which reach any host. `transport` outlives the result.
std::unique_ptr<Mailbox> make_message_mailbox(Transport& transport);

// Memory that all ranks map. Collective; null on every rank if any cannot take part.
std::unique_ptr<Mailbox> make_shared_mailbox(Transport& transport);

}  // namespace titan::mpi
