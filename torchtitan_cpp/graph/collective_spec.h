// What a communicator can run.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <tuple>
#include "torchtitan_cpp/graph/matrix.h"

namespace titan {

enum class CollectiveKind : uint8_t {
  kAllGather,      // count -> ranks * count, in rank order; any type
  kReduceScatter,  // ranks * count -> count; float32 or bfloat16
  kAllReduce,      // count -> count, which may be the same memory; every rank gets the same bits
  kExchange,  // sends and receives that advance together; unbuffered, untagged, matched in order per peer
  kAllToAll,  // ranks * count -> ranks * count: rank r's share s becomes rank s's share r; any type
};
inline constexpr int kCollectiveKindCount = 5;

// Whether each segment's input, or its output, has a share for every rank.
inline bool has_input_shares(CollectiveKind kind) {
  return kind == CollectiveKind::kReduceScatter || kind == CollectiveKind::kAllToAll;
}
inline bool has_output_shares(CollectiveKind kind) {
  return kind == CollectiveKind::kAllGather || kind == CollectiveKind::kAllToAll;
}

// "all_gather" and so on
std::string_view name_of(CollectiveKind kind);

struct Segment {
  int64_t count = 0;  // elements, never zero
  DType dtype = DType::kFloat32;
  int peer = -1;  // kExchange only: a rank of the communicator
  bool send = false;

  int64_t bytes() const { return count * size_of(dtype); }
  bool operator==(const Segment&) const = default;

  // As a message between ranks.
  static auto fields(auto& self) { return std::tie(self.count, self.dtype, self.peer, self.send); }
};

// One call that moves several arrays, so that a block's weights travel together without being packed.
// Arguments: each segment's input, then each segment's output. An exchange has one argument per segment, and
// lists its sends first.
struct CollectiveSpec {
  CollectiveKind kind = CollectiveKind::kAllGather;
  std::vector<Segment> segments;
  Reduction reduction = Reduction::kSum;

  bool operator==(const CollectiveSpec&) const = default;
};

// What one rank passes in.
int64_t input_bytes(const CollectiveSpec& spec, int ranks);

std::string describe(const CollectiveSpec& spec);

}  // namespace titan
