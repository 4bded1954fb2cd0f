// NCCL between the processes of one host. Every operation is transfers through a mailbox for each pair of
// ranks. A transfer carries a description that the receiver must expect, and ends only when it has been
// received.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/cuda_stand_ins/machine.h"
#include "torchtitan_cpp/base/dtype.h"

namespace titan::stand_in {
namespace {

constexpr size_t kPieceBytes = 256 << 10;
constexpr int kMostRanks = 8;

struct Mailbox {
  std::atomic<bool> full;
  std::array<char, 128> description;
  std::array<std::byte, kPieceBytes> piece;
};

// A file that the ranks map.
struct Shared {
  std::atomic<int> arrived;
  std::array<std::array<Mailbox, kMostRanks>, kMostRanks> mailboxes;  // by sender, then receiver
};

// What work in a queue needs of a communicator, which it may outlive.
struct Link {
  ~Link() { munmap(shared, sizeof(Shared)); }

  Shared* shared = nullptr;
  int rank = 0;
  int size = 0;
  bool aborted = false;
};

struct Call {
  enum Kind : uint8_t { kAllGather, kReduceScatter, kAllReduce, kSend, kReceive };
  Kind kind;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int peer = -1;
  std::byte* input = nullptr;
  std::byte* output = nullptr;

  size_t bytes() const {
    require(type == ncclUint8 || type == ncclBfloat16 || type == ncclFloat32 || type == ncclInt32,
            "NCCL type {} is not modelled", int{type});
    if (type == ncclUint8) return count;
    return count * (type == ncclBfloat16 ? 2 : 4);
  }

  std::string description() const {
    constexpr std::array kNames = {"all-gather", "reduce-scatter", "all-reduce", "transfer", "transfer"};
    return fmt::format("{} of {} elements of type {} with operation {}", kNames.at(kind), count, int{type},
                       int{reduction});
  }

  // As NCCL's ring does: rounding at each hop, and with a maximum that drops NaN.
  void reduce_into_output(const std::byte* other) const {
    require(reduction == ncclSum || reduction == ncclMax, "NCCL operation {} is not modelled",
            int{reduction});
    const DType dtype = type == ncclFloat32 ? DType::kFloat32 : DType::kBFloat16;
    for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
      if (type == ncclInt32) {
        int32_t& a = reinterpret_cast<int32_t*>(output)[i];
        const int32_t b = reinterpret_cast<const int32_t*>(other)[i];
        a = reduction == ncclSum ? a + b : std::max(a, b);
      } else {
        const float a = load_element(dtype, output, i);
        const float b = load_element(dtype, other, i);
        store_element(dtype, output, i, reduction == ncclSum ? a + b : std::fmax(a, b));
      }
    }
  }
};

// The calls of one group, which advance together.
class Group {
 public:
  Group(std::shared_ptr<Link> link, const std::vector<Call>& calls) : link_(std::move(link)) {
    for (const Call& call : calls) {
      for (int peer = link_->size - 1; peer >= 0; --peer) {
        if (call.peer >= 0 && call.peer != peer) continue;
        if (call.kind != Call::kReceive) transfers_.push_back({call, peer, true});
        if (call.kind != Call::kSend) transfers_.push_back({call, peer, false});
      }
    }
  }

  bool operator()() {
    if (link_->aborted) return true;
    std::set<std::pair<int, bool>> busy;
    for (Transfer& transfer : transfers_) {
      const std::pair lane(transfer.peer, transfer.send);
      if (!transfer.done && (busy.contains(lane) || !advance(transfer))) busy.insert(lane);
    }
    if (!busy.empty()) return false;
    for (const Transfer& transfer : transfers_) {
      if (!transfer.send) deliver(transfer);
    }
    return true;
  }

 private:
  struct Transfer {
    Call call;
    int peer;
    bool send;
    bool done = false;
    size_t moved = 0;
    std::vector<std::byte> received;
  };

  bool advance(Transfer& t) const {
    auto& mailboxes = link_->shared->mailboxes;
    Mailbox& box = t.send ? mailboxes.at(link_->rank).at(t.peer) : mailboxes.at(t.peer).at(link_->rank);
    if (box.full == t.send) return false;
    const size_t piece = std::min(t.call.bytes() - t.moved, kPieceBytes);
    if (!t.send) {
      require(t.call.description() == box.description.data(), "rank {} runs {}, but rank {} runs {}",
              link_->rank, t.call.description(), t.peer, box.description.data());
      t.received.insert(t.received.end(), box.piece.begin(), box.piece.begin() + piece);
      box.full = false;
    } else if (piece > 0) {
      const size_t shard = t.call.kind == Call::kReduceScatter ? t.peer * t.call.bytes() : 0;
      std::memcpy(box.piece.data(), t.call.input + shard + t.moved, piece);
      box.description = {};
      t.call.description().copy(box.description.data(), box.description.size() - 1);
      box.full = true;
    }
    t.moved += piece;
    return t.done = t.send ? piece == 0 : t.moved == t.call.bytes();
  }

  void deliver(const Transfer& t) const {
    const bool reduces = t.call.kind == Call::kReduceScatter || t.call.kind == Call::kAllReduce;
    if (reduces && t.peer != link_->size - 1) {
      t.call.reduce_into_output(t.received.data());
    } else {
      std::ranges::copy(t.received,
                        t.call.output + (t.call.kind == Call::kAllGather ? t.peer * t.call.bytes() : 0));
    }
  }

  std::shared_ptr<Link> link_;
  std::vector<Transfer> transfers_;
};

// A GPU goes on while its host waits elsewhere, as in MPI, and peers rely on that.
void keep_going(const std::stop_token& stop) {
  for (int64_t activity = -1; !stop.stop_requested();) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const auto lock = lock_machine();
    const int64_t now = counters().launches + counters().waits;
    if (std::exchange(activity, now) == now) run_all();
  }
}

int group_depth = 0;
ncclComm_t group_communicator = nullptr;

}  // namespace
}  // namespace titan::stand_in

using namespace titan::stand_in;

struct ncclComm {
  std::shared_ptr<Link> link = std::make_shared<Link>();
  std::vector<Call> calls;  // not yet on `stream`
  cudaStream_t stream = nullptr;
  int polls_left = 0;                           // until they are
  std::set<std::pair<int, Call::Kind>> opened;  // by peer and direction
  bool finalized = false;
  std::jthread progress{keep_going};
};

namespace {

ncclResult_t add(Call call, const void* input, void* output, ncclComm_t comm, cudaStream_t stream) {
  const Link& link = *comm->link;
  require(link.shared->arrived == link.size && comm->polls_left == 0 && !comm->finalized,
          "the communicator is not ready for a call");
  require(call.kind < Call::kSend || (call.peer >= 0 && call.peer < link.size), "there is no such peer");
  require(call.kind == Call::kAllGather || call.kind >= Call::kSend || call.type != ncclUint8,
          "bytes are added up");
  require(group_communicator == nullptr || (group_communicator == comm && comm->stream == stream),
          "a group ties communicators or streams together");
  if (call.kind >= Call::kSend && comm->opened.emplace(call.peer, call.kind).second) {
    const auto lock = lock_machine();
    require(comm->link.use_count() == 1, "connecting to a peer while transfers are in flight can deadlock");
  }
  const auto bytes = static_cast<int64_t>(call.bytes());
  const int64_t input_bytes = call.kind == Call::kReduceScatter ? link.size * bytes : bytes;
  const int64_t output_bytes = call.kind == Call::kAllGather ? link.size * bytes : bytes;
  if (call.kind != Call::kReceive) call.input = resolve(input, input_bytes);
  if (call.kind != Call::kSend) call.output = resolve(output, output_bytes);
  if (call.kind < Call::kSend) {
    const bool in_place = call.input + (call.kind == Call::kReduceScatter ? link.rank * bytes : 0) ==
                          call.output + (call.kind == Call::kAllGather ? link.rank * bytes : 0);
    require(in_place || call.input + input_bytes <= call.output || call.output + output_bytes <= call.input,
            "a collective's buffers overlap without being in place");
  }
  ncclGroupStart();
  group_communicator = comm;
  comm->stream = stream;
  comm->calls.push_back(call);
  return ncclGroupEnd();
}

// As on one host with NVLink and no InfiniBand, less what NCCL's variables disable. The formats are
// NCCL 2.28's.
void log_connection(int rank, int peer) {
  const char* path = std::getenv("NCCL_DEBUG_FILE");
  if (path == nullptr) return;
  const char* route = "[send] via NET/Socket/0";
  if (std::getenv("NCCL_SHM_DISABLE") == nullptr) route = "via SHM/direct/direct";
  if (std::getenv("NCCL_P2P_DISABLE") == nullptr) route = "via P2P/CUMEM";
  std::ofstream(path, std::ios::app) << fmt::format(
      "NCCL INFO Using network Socket\nNCCL INFO Channel 00/0 : {0}[{0}] -> {1}[{1}] {2}\n", rank, peer,
      route);
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = settings().nccl_version != 0 ? settings().nccl_version : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "an NCCL error"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  *uniqueId = {};
  const std::string pattern = std::filesystem::temp_directory_path() / "stand-in-nccl-XXXXXX";
  pattern.copy(uniqueId->internal, sizeof(uniqueId->internal) - 1);
  const int file = mkstemp(uniqueId->internal);
  require(file >= 0 && ftruncate(file, sizeof(Shared)) == 0, "cannot create {}", pattern);
  close(file);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  const char* order = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  require(order != nullptr && std::string_view(order) == "1", "communicators need an implicit launch order");
  require(config->blocking == 0, "a blocking communicator cannot be aborted safely");
  require(nranks <= kMostRanks, "more than {} ranks are not modelled", kMostRanks);
  const int file = open(commId.internal, O_RDWR);
  require(file >= 0, "this is not the id that one rank made");
  *comm = new ncclComm;
  Link& link = *(*comm)->link;
  link.shared =
      static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  link.rank = rank;
  link.size = nranks;
  log_connection(rank, (rank + 1) % nranks);
  close(file);
  if (++link.shared->arrived == nranks) unlink(commId.internal);
  return ncclInProgress;
}

// As with the real library, work reaches its stream some time after the group has ended.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  if (comm->polls_left > 0 && --comm->polls_left == 0) {
    enqueue(comm->stream, Group(comm->link, std::exchange(comm->calls, {})), true);
  }
  const bool ready = comm->link->shared->arrived == comm->link->size && comm->polls_left == 0;
  *asyncError = ready ? ncclSuccess : ncclInProgress;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->finalized = true;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  {
    const auto lock = lock_machine();
    require(comm->finalized, "a communicator is destroyed without being finalised");
    require(comm->link.use_count() == 1, "a communicator is destroyed while a stream or graph needs it");
  }
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  {
    const auto lock = lock_machine();
    comm->link->aborted = true;
  }
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(group_depth > 0, "no group is open");
  if (--group_depth > 0 || group_communicator == nullptr) return ncclSuccess;
  std::exchange(group_communicator, nullptr)->polls_left = 3;
  return ncclInProgress;
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return add({Call::kAllGather, sendcount, datatype}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return add({Call::kReduceScatter, recvcount, datatype, op}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add({Call::kAllReduce, count, datatype, op}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add({Call::kSend, count, datatype, ncclSum, peer}, sendbuff, nullptr, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add({Call::kReceive, count, datatype, ncclSum, peer}, nullptr, recvbuff, comm, stream);
}
