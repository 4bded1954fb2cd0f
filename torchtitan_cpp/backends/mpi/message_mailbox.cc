#include <vector>

#include "torchtitan_cpp/backends/mpi/mailbox.h"

namespace titan::mpi {
namespace {

class MessageMailbox : public Mailbox {
 public:
  explicit MessageMailbox(Transport& transport)
      : transport_(transport), outbox_(outbox_bytes(transport.size())), inboxes_(transport.size()) {}

  std::byte* outbox() override { return outbox_.data(); }

  void post(const Delivery& delivery, const Describe& operation) override {
    const int ranks = transport_.size();
    std::vector<Transfer> transfers;
    // Each rank starts at its neighbour, so that no rank is everyone's first.
    for (int distance = 1; distance < ranks; ++distance) {
      const int sender = (transport_.rank() + ranks - distance) % ranks;
      const int receiver = (transport_.rank() + distance) % ranks;
      std::vector<std::byte>& inbox = inboxes_[sender];
      inbox.resize(std::max<size_t>(inbox.size(), delivery.bytes));
      transfers.push_back({sender, false, inbox.data(), delivery.bytes, delivery.fingerprint});
      transfers.push_back(
          {receiver, true, outbox() + receiver * delivery.stride, delivery.bytes, delivery.fingerprint});
    }
    transport_.transfer(transfers, operation);
  }

  const std::byte* inbox(int sender) const override { return inboxes_[sender].data(); }

 private:
  Transport& transport_;
  std::vector<std::byte> outbox_;
  std::vector<std::vector<std::byte>> inboxes_;
};

}  // namespace

std::unique_ptr<Mailbox> make_message_mailbox(Transport& transport) {
  return std::make_unique<MessageMailbox>(transport);
}

}  // namespace titan::mpi
