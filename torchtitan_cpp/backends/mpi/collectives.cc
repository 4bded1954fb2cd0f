// Each collective as deliveries of a mailbox. A delivery carries pieces of as many segments as fit.
#include "torchtitan_cpp/backends/mpi/collectives.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "torchtitan_cpp/backends/mpi/mailbox.h"
#include "torchtitan_cpp/backends/mpi/reduce.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::mpi {
namespace {

// Up to this size, it is quicker for every rank to reduce everything than to spend a second delivery.
constexpr int64_t kSmallAllReduceBytes = 16384;

constexpr int64_t kPieceAlignment = 4;  // the largest element

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

uint64_t mix(uint64_t hash, const Segment& segment) {
  return mix(mix(hash, segment.count), static_cast<uint64_t>(segment.dtype));
}

uint64_t fingerprint_of(const CollectiveSpec& spec) {
  uint64_t hash = mix(mix(1, static_cast<uint64_t>(spec.kind)), static_cast<uint64_t>(spec.reduction));
  for (const Segment& segment : spec.segments) hash = mix(hash, segment);
  return hash;
}

// A segment with its memory. The larger of its input and output, `whole` bytes, is cut into one share per
// rank; the last shares of an all-reduce may be short or empty.
struct Array {
  DType dtype;
  const std::byte* input;
  std::byte* output;
  int64_t share;
  int64_t whole;
};

// The bytes from `first` on of each rank's share of an array, found at `offset` in a parcel.
struct Piece {
  const Array* array;
  int64_t first;
  int64_t bytes;
  int64_t offset;

  int64_t start_for(int rank) const { return std::min(rank * array->share + first, array->whole); }
  int64_t bytes_for(int rank) const { return std::min(bytes, array->whole - start_for(rank)); }
};

// What one rank sends another in a delivery.
struct Parcel {
  std::vector<Piece> pieces;
  int64_t bytes = 0;
};

std::vector<Parcel> pack(std::span<const Array> arrays, int64_t capacity) {
  std::vector<Parcel> parcels;
  for (const Array& array : arrays) {
    for (int64_t first = 0; first < array.share;) {
      if (parcels.empty() || parcels.back().bytes == capacity) parcels.emplace_back();
      Parcel& parcel = parcels.back();
      const int64_t bytes = std::min(array.share - first, capacity - parcel.bytes);
      parcel.pieces.push_back({.array = &array, .first = first, .bytes = bytes, .offset = parcel.bytes});
      parcel.bytes += round_up(bytes, kPieceAlignment);
      first += bytes;
    }
  }
  return parcels;
}

// One collective, but not an exchange, on one rank.
class Call {
 public:
  Call(const CollectiveSpec& spec, std::span<void* const> args, const Transport& transport, Mailbox& mailbox)
      : spec_(spec),
        mailbox_(mailbox),
        rank_(transport.rank()),
        ranks_(transport.size()),
        fingerprint_(fingerprint_of(spec)),
        in_two_rounds_(spec.kind == CollectiveKind::kAllReduce && ranks_ > 2 &&
                       input_bytes(spec, ranks_) > kSmallAllReduceBytes) {
    const size_t segments = spec.segments.size();
    check(args.size() == 2 * segments, "a collective of {} segments got {} arguments", segments, args.size());
    for (size_t i = 0; i < segments; ++i) {
      const Segment& segment = spec.segments[i];
      check(has_output_shares(spec.kind) || segment.dtype == DType::kFloat32 ||
                segment.dtype == DType::kBFloat16,
            "{} cannot be reduced", name_of(segment.dtype));
      arrays_.push_back({
          .dtype = segment.dtype,
          .input = static_cast<const std::byte*>(args[i]),
          .output = static_cast<std::byte*>(args[segments + i]),
          .share =
              in_two_rounds_ ? ceil_div(segment.count, ranks_) * size_of(segment.dtype) : segment.bytes(),
          .whole = spec.kind == CollectiveKind::kAllReduce ? segment.bytes() : segment.bytes() * ranks_,
      });
    }
  }

  void run() {
    const bool scatters = has_input_shares(spec_.kind) || in_two_rounds_;
    const int64_t capacity = outbox_bytes(ranks_) / (scatters ? ranks_ : 1) / kCacheLine * kCacheLine;
    for (const Parcel& parcel : pack(arrays_, capacity)) {
      if (spec_.kind == CollectiveKind::kAllGather) {
        all_gather(parcel);
      } else if (spec_.kind == CollectiveKind::kReduceScatter) {
        reduce_scatter(parcel);
      } else if (spec_.kind == CollectiveKind::kAllToAll) {
        all_to_all(parcel);
      } else if (in_two_rounds_) {
        all_reduce_by_shares(parcel);
      } else {
        all_reduce_everywhere(parcel);
      }
    }
  }

 private:
  void all_gather(const Parcel& parcel) {
    broadcast_input(parcel);
    for (const Piece& piece : parcel.pieces) {
      std::byte* own = piece.array->output + piece.start_for(rank_);
      if (own != piece.array->input + piece.first)
        std::memcpy(own, piece.array->input + piece.first, piece.bytes);
    }
    collect_shares(parcel);
  }

  void reduce_scatter(const Parcel& parcel) {
    scatter_input(parcel);
    for (const Piece& piece : parcel.pieces) {
      combine(piece, piece.start_for(rank_), piece.array->output + piece.first, piece.bytes);
    }
  }

  void all_to_all(const Parcel& parcel) {
    scatter_input(parcel);
    for (const Piece& piece : parcel.pieces) {
      const int64_t own = piece.start_for(rank_);
      std::memcpy(piece.array->output + own, piece.array->input + own, piece.bytes);
    }
    collect_shares(parcel);
  }

  void all_reduce_everywhere(const Parcel& parcel) {
    broadcast_input(parcel);
    for (const Piece& piece : parcel.pieces) {
      combine(piece, piece.first, piece.array->output + piece.first, piece.bytes);
    }
  }

  void all_reduce_by_shares(const Parcel& parcel) {
    scatter_input(parcel);
    for (const Piece& piece : parcel.pieces) {
      std::byte* own = piece.array->output + piece.start_for(rank_);
      combine(piece, piece.start_for(rank_), own, piece.bytes_for(rank_));
      std::memcpy(mailbox_.outbox() + piece.offset, own, piece.bytes_for(rank_));
    }
    post(parcel, 0);
    collect_shares(parcel);
  }

  void broadcast_input(const Parcel& parcel) {
    for (const Piece& piece : parcel.pieces) {
      std::memcpy(mailbox_.outbox() + piece.offset, piece.array->input + piece.first, piece.bytes);
    }
    post(parcel, 0);
  }

  void scatter_input(const Parcel& parcel) {
    const int64_t stride = round_up(parcel.bytes, kCacheLine);
    for (int peer = 0; peer < ranks_; ++peer) {
      if (peer == rank_) continue;
      for (const Piece& piece : parcel.pieces) {
        std::memcpy(mailbox_.outbox() + peer * stride + piece.offset,
                    piece.array->input + piece.start_for(peer), piece.bytes_for(peer));
      }
    }
    post(parcel, stride);
  }

  void collect_shares(const Parcel& parcel) {
    for (int peer = 0; peer < ranks_; ++peer) {
      if (peer == rank_) continue;
      for (const Piece& piece : parcel.pieces) {
        std::memcpy(piece.array->output + piece.start_for(peer), mailbox_.inbox(peer) + piece.offset,
                    piece.bytes_for(peer));
      }
    }
  }

  // Reduces what the others sent with this rank's own input, from byte `own_start` on.
  void combine(const Piece& piece, int64_t own_start, std::byte* output, int64_t bytes) {
    operands_.resize(ranks_);
    for (int peer = 0; peer < ranks_; ++peer) {
      operands_[peer] = peer == rank_ ? piece.array->input + own_start : mailbox_.inbox(peer) + piece.offset;
    }
    reduce(piece.array->dtype, spec_.reduction, operands_, output, bytes / size_of(piece.array->dtype));
  }

  void post(const Parcel& parcel, int64_t stride) {
    mailbox_.post({.bytes = parcel.bytes, .stride = stride, .fingerprint = fingerprint_},
                  [this] { return describe(spec_); });
  }

  const CollectiveSpec& spec_;
  Mailbox& mailbox_;
  int rank_;
  int ranks_;
  uint64_t fingerprint_;
  bool in_two_rounds_;
  std::vector<Array> arrays_;
  std::vector<const std::byte*> operands_;
};

class Collectives : public HostCollectives {
 public:
  explicit Collectives(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)), mailbox_(make_shared_mailbox(*transport_)) {
    if (!mailbox_) mailbox_ = make_message_mailbox(*transport_);
  }

  void run(const CollectiveSpec& spec, std::span<void* const> args) override {
    if (spec.kind == CollectiveKind::kExchange) {
      exchange(spec, args);
    } else {
      Call(spec, args, *transport_, *mailbox_).run();
    }
  }

 private:
  void exchange(const CollectiveSpec& spec, std::span<void* const> args) {
    check(args.size() == spec.segments.size(), "an exchange of {} segments got {} arguments",
          spec.segments.size(), args.size());
    std::vector<Transfer> transfers;
    for (size_t i = 0; i < args.size(); ++i) {
      const Segment& segment = spec.segments[i];
      check(segment.peer >= 0 && segment.peer < transport_->size(), "there is no peer {} among {} ranks",
            segment.peer, transport_->size());
      transfers.push_back({segment.peer, segment.send, args[i], segment.bytes(), mix(0, segment)});
    }
    transport_->transfer(transfers, [&] { return describe(spec); });
  }

  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Mailbox> mailbox_;
};

}  // namespace

std::unique_ptr<HostCollectives> make_collectives(std::unique_ptr<Transport> transport) {
  return std::make_unique<Collectives>(std::move(transport));
}

}  // namespace titan::mpi
