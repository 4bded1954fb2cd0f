#include <vector>

#include "torchtitan_cpp/backends/mpi/mailbox.h"

namespace titan::mpi {
namespace {

class MessageMailbox : public Mailbox {
 public:
  explicit MessageMailbox(Channel& channel)
      : channel_(channel), outbox_(outbox_bytes(channel.size())), inboxes_(channel.size()) {}

  std::byte* outbox() override { return outbox_.data(); }

  void post(const Round& round, const Describe& operation) override {
    const int ranks = channel_.size();
    std::vector<Transfer> transfers;
    // Each rank starts at its neighbour, so that no rank is everyone's first.
    for (int distance = 1; distance < ranks; ++distance) {
      const int sender = (channel_.rank() + ranks - distance) % ranks;
      const int receiver = (channel_.rank() + distance) % ranks;
      std::vector<std::byte>& inbox = inboxes_[sender];
      inbox.resize(std::max<size_t>(inbox.size(), round.bytes));
      transfers.push_back({sender, false, inbox.data(), round.bytes, round.fingerprint});
      transfers.push_back(
          {receiver, true, outbox() + receiver * round.stride, round.bytes, round.fingerprint});
    }
    channel_.transfer(transfers, operation);
  }

  const std::byte* inbox(int sender) const override { return inboxes_[sender].data(); }

 private:
  Channel& channel_;
  std::vector<std::byte> outbox_;
  std::vector<std::vector<std::byte>> inboxes_;
};

}  // namespace

std::unique_ptr<Mailbox> make_message_mailbox(Channel& channel) {
  return std::make_unique<MessageMailbox>(channel);
}

}  // namespace titan::mpi
