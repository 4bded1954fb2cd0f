// Ranks read each other's outboxes in place. Each rank has two and alternates, so one barrier per delivery is
// enough: whoever posts delivery n + 1 has finished reading delivery n, and only then can its outboxes be
// written again.
#include <fmt/core.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <ctime>
#include <thread>
#include <utility>
#include <vector>

#include "torchtitan_cpp/backends/mpi/mailbox.h"
#include "torchtitan_cpp/backends/mpi/shared_window.h"

namespace titan::mpi {
namespace {

constexpr int kYieldsBeforeSleeping = 16;
constexpr timespec kDeadlineCheckInterval{.tv_sec = 0, .tv_nsec = 20'000'000};

// The window holds a Barrier, a Slip per rank, then two outboxes per rank.
struct alignas(kCacheLine) Barrier {
  std::atomic<uint64_t> arrivals;
  std::atomic<uint32_t> rounds_complete;  // the futex
};

struct alignas(kCacheLine) Slip {
  std::atomic<uint64_t> rounds_posted;
  std::array<uint64_t, 2> fingerprints;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free &&
              sizeof(std::atomic<uint32_t>) == sizeof(uint32_t));
static_assert(sizeof(Barrier) == kCacheLine && sizeof(Slip) == kCacheLine);

constexpr int64_t header_bytes(int ranks) { return (1 + ranks) * kCacheLine; }

class SharedMailbox : public Mailbox {
 public:
  SharedMailbox(Transport& transport, SharedWindow window)
      : transport_(transport),
        window_(std::move(window)),
        barrier_(*reinterpret_cast<Barrier*>(window_.get())),
        slips_(reinterpret_cast<Slip*>(window_.get() + kCacheLine), transport.size()) {}

  std::byte* outbox() override { return outbox_of(transport_.rank(), deliveries_ + 1); }

  void post(const Delivery& delivery, const Describe& operation) override {
    ++deliveries_;
    inbox_offset_ = transport_.rank() * delivery.stride;
    Slip& slip = slips_[transport_.rank()];
    slip.fingerprints[deliveries_ % 2] = delivery.fingerprint;
    slip.rounds_posted = deliveries_;
    if (++barrier_.arrivals == deliveries_ * transport_.size()) {
      barrier_.rounds_complete = static_cast<uint32_t>(deliveries_);
      syscall(SYS_futex, &barrier_.rounds_complete, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    } else {
      wait_for_others(operation);
    }
    for (int peer = 0; peer < transport_.size(); ++peer) {
      if (slips_[peer].fingerprints[deliveries_ % 2] != delivery.fingerprint)
        transport_.report_mismatch(peer, operation);
    }
  }

  const std::byte* inbox(int sender) const override { return outbox_of(sender, deliveries_) + inbox_offset_; }

 private:
  std::byte* outbox_of(int rank, uint64_t delivery) const {
    const int ranks = transport_.size();
    return window_.get() + header_bytes(ranks) + (delivery % 2 * ranks + rank) * outbox_bytes(ranks);
  }

  void wait_for_others(const Describe& operation) {
    const Stopwatch waited;
    const auto previous = static_cast<uint32_t>(deliveries_ - 1);
    for (int64_t polls = 0; barrier_.rounds_complete == previous; ++polls) {
      if (polls < kYieldsBeforeSleeping) {
        std::this_thread::yield();
        continue;
      }
      transport_.session().check_deadline(waited,
                                          [&] { return fmt::format("{} in {}", absent(), operation()); });
      syscall(SYS_futex, &barrier_.rounds_complete, FUTEX_WAIT, previous, &kDeadlineCheckInterval, nullptr,
              0);
    }
  }

  std::string absent() const {
    std::vector<int> ranks;
    for (int peer = 0; peer < transport_.size(); ++peer) {
      if (slips_[peer].rounds_posted < deliveries_) ranks.push_back(peer);
    }
    return transport_.name_ranks(ranks);
  }

  Transport& transport_;
  SharedWindow window_;
  Barrier& barrier_;
  std::span<Slip> slips_;
  uint64_t deliveries_ = 0;
  int64_t inbox_offset_ = 0;
};

}  // namespace

std::unique_ptr<Mailbox> make_shared_mailbox(Transport& transport) {
  const int ranks = transport.size();
  SharedWindow window = map_shared_window(transport, header_bytes(ranks) + outbox_bytes(ranks) * 2 * ranks);
  if (!window) return nullptr;
  return std::make_unique<SharedMailbox>(transport, std::move(window));
}

}  // namespace titan::mpi
