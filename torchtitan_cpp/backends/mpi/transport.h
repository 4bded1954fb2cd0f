// An owned MPI communicator, whose waits all have the session's deadline. One thread uses it at a time.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/backends/mpi/session.h"

namespace titan::mpi {

// One side of a point-to-point message. The two sides must agree on `bytes` and `fingerprint`.
struct Transfer {
  int peer = 0;
  bool send = false;
  void* data = nullptr;
  int64_t bytes = 0;
  uint64_t fingerprint = 0;
};

class Transport : public Handle {
 public:
  // The ranks of `parent` that pass the same `color`, ordered by `key`. Collective.
  Transport(std::shared_ptr<Session> session, MPI_Comm parent, int color, int key);
  ~Transport() override;

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  Session& session() const { return *session_; }
  bool on_one_host() const;

  std::unique_ptr<Transport> split(int color, int key);
  std::vector<std::string> all_gather(std::string_view message);

  // Advances all of them together, matched in order per peer. A send ends only once it is being received.
  void transfer(std::span<const Transfer> transfers, const Describe& operation);

  // "rank 3" or "ranks 3, 5", numbered as in the whole job.
  std::string name_ranks(std::span<const int> ranks) const;

  // Breaks the session off, because `peer` is in some other call than `operation`.
  [[noreturn]] void report_mismatch(int peer, const Describe& operation) const;

 private:
  struct Member {
    int world_rank;
    int host;
  };

  std::shared_ptr<Session> session_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  std::vector<Member> members_;
};

}  // namespace titan::mpi
