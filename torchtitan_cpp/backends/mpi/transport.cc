#include "torchtitan_cpp/backends/mpi/transport.h"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <utility>

#include "torchtitan_cpp/base/error.h"

namespace titan::mpi {
namespace {

constexpr int64_t kLargestMessage = int64_t{1} << 30;  // MPI-3 counts are ints

std::vector<Transfer> cut_into_messages(std::span<const Transfer> transfers) {
  std::vector<Transfer> messages;
  for (const Transfer& transfer : transfers) {
    for (int64_t first = 0; first < transfer.bytes; first += kLargestMessage) {
      Transfer& message = messages.emplace_back(transfer);
      message.data = static_cast<std::byte*>(transfer.data) + first;
      message.bytes = std::min(kLargestMessage, transfer.bytes - first);
    }
  }
  return messages;
}

}  // namespace

Transport::Transport(std::shared_ptr<Session> session, MPI_Comm parent, int color, int key)
    : session_(std::move(session)) {
  check(color >= 0, "a process group's color is {}; it must not be negative", color);
  // MPI_Comm_split has no deadline, so it is entered only once everyone is known to be coming.
  MPI_Request request = MPI_REQUEST_NULL;
  session_->expect_success(MPI_Ibarrier(parent, &request), "MPI_Ibarrier");
  session_->wait(request, "the other ranks to form a group");
  session_->expect_success(MPI_Comm_split(parent, color, key, &comm_), "MPI_Comm_split");

  int ranks = 0;
  MPI_Comm_size(comm_, &ranks);
  MPI_Comm_rank(comm_, &rank_);
  members_.resize(ranks);
  const Member self{.world_rank = session_->world_rank(), .host = session_->host()};
  session_->expect_success(MPI_Iallgather(&self, sizeof(Member), MPI_BYTE, members_.data(), sizeof(Member),
                                          MPI_BYTE, comm_, &request),
                           "MPI_Iallgather");
  session_->wait(request, "the members of a new group");
}

Transport::~Transport() { MPI_Comm_free(&comm_); }

bool Transport::on_one_host() const {
  return std::ranges::all_of(members_, [&](const Member& member) { return member.host == session_->host(); });
}

std::unique_ptr<Transport> Transport::split(int color, int key) {
  return std::make_unique<Transport>(session_, comm_, color, key);
}

std::vector<std::string> Transport::all_gather(std::string_view message) {
  constexpr std::string_view kAwaited = "the other ranks' messages";
  const auto length = static_cast<int64_t>(message.size());
  std::vector<int64_t> lengths(size());
  MPI_Request request = MPI_REQUEST_NULL;
  session_->expect_success(
      MPI_Iallgather(&length, 1, MPI_INT64_T, lengths.data(), 1, MPI_INT64_T, comm_, &request),
      "MPI_Iallgather");
  session_->wait(request, kAwaited);

  std::vector<int> counts;
  std::vector<int> offsets;
  int64_t total = 0;
  for (const int64_t count : lengths) {
    check(total + count <= INT_MAX, "the ranks' messages add up to more than 2 GiB");
    counts.push_back(static_cast<int>(count));
    offsets.push_back(static_cast<int>(total));
    total += count;
  }
  std::string joined(total, '\0');
  if (total > 0) {
    session_->expect_success(MPI_Iallgatherv(message.data(), counts[rank_], MPI_BYTE, joined.data(),
                                             counts.data(), offsets.data(), MPI_BYTE, comm_, &request),
                             "MPI_Iallgatherv");
    session_->wait(request, kAwaited);
  }

  std::vector<std::string> messages(size());
  for (int peer = 0; peer < size(); ++peer) messages[peer] = joined.substr(offsets[peer], counts[peer]);
  return messages;
}

// The fingerprint travels as the tag and receives accept any tag, so a mismatch is seen instead of skipped.
void Transport::transfer(std::span<const Transfer> transfers, const Describe& operation) {
  const std::vector<Transfer> messages = cut_into_messages(transfers);
  std::vector<MPI_Request> requests(messages.size(), MPI_REQUEST_NULL);
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto& [peer, send, data, bytes, fingerprint] = messages[i];
    const auto count = static_cast<int>(bytes);
    if (send) {
      session_->expect_success(
          MPI_Issend(data, count, MPI_BYTE, peer, session_->tag_for(fingerprint), comm_, &requests[i]),
          "MPI_Issend");
    } else {
      session_->expect_success(MPI_Irecv(data, count, MPI_BYTE, peer, MPI_ANY_TAG, comm_, &requests[i]),
                               "MPI_Irecv");
    }
  }

  std::vector<MPI_Status> statuses(messages.size());
  session_->wait(requests, statuses, [&] {
    std::vector<int> absent;
    for (size_t i = 0; i < messages.size(); ++i) {
      int done = 0;
      MPI_Request_get_status(requests[i], &done, MPI_STATUS_IGNORE);
      if (done == 0 && std::ranges::count(absent, messages[i].peer) == 0) absent.push_back(messages[i].peer);
    }
    return fmt::format("{} in {}", name_ranks(absent), operation());
  });

  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i].send) continue;
    int received = 0;
    MPI_Get_count(&statuses[i], MPI_BYTE, &received);
    if (received != messages[i].bytes || statuses[i].MPI_TAG != session_->tag_for(messages[i].fingerprint)) {
      report_mismatch(messages[i].peer, operation);
    }
  }
}

std::string Transport::name_ranks(std::span<const int> ranks) const {
  if (ranks.empty()) return "a peer";
  std::string text = ranks.size() == 1 ? "rank" : "ranks";
  for (size_t i = 0; i < ranks.size(); ++i) {
    text += fmt::format("{} {}", i == 0 ? "" : ",", members_[ranks[i]].world_rank);
  }
  return text;
}

void Transport::report_mismatch(int peer, const Describe& operation) const {
  session_->break_off(fmt::format("mismatched collectives: rank {} is in {}, and rank {} is in another",
                                  session_->world_rank(), operation(), members_[peer].world_rank));
}

}  // namespace titan::mpi
