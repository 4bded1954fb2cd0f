#include "torchtitan_cpp/runtime/memory_plan.h"

#include <algorithm>
#include <array>
#include <vector>

#include "torchtitan_cpp/base/numbers.h"

namespace titan {

std::string_view name_of(MemoryKind kind) {
  constexpr std::array<std::string_view, kMemoryKindCount> kNames = {
      "weights", "gradients", "optimizer_state", "gathered_weights", "activations", "workspace"};
  return kNames.at(static_cast<size_t>(kind));
}

void PlannedBuffer::use_at(int time) {
  first_use = first_use < 0 ? time : std::min(first_use, time);
  last_use = std::max(last_use, time);
}

// Largest first, each at the lowest address where it fits, so small buffers fill the gaps between large ones.
int64_t plan_memory(std::span<PlannedBuffer> buffers) {
  std::vector<PlannedBuffer*> waiting;
  for (PlannedBuffer& buffer : buffers) {
    if (buffer.first_use >= 0) waiting.push_back(&buffer);
  }
  std::ranges::stable_sort(waiting, std::ranges::greater(), &PlannedBuffer::bytes);
  std::vector<PlannedBuffer> placed;  // by offset
  int64_t size = 0;
  for (PlannedBuffer* buffer : waiting) {
    int64_t offset = 0;
    for (const PlannedBuffer& other : placed) {
      if (other.offset >= offset + buffer->bytes) break;
      if (other.last_use < buffer->first_use || buffer->last_use < other.first_use) continue;
      offset = std::max(offset, round_up(other.offset + other.bytes, kBufferAlignment));
    }
    buffer->offset = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &PlannedBuffer::offset), *buffer);
    size = std::max(size, round_up(offset + buffer->bytes, kBufferAlignment));
  }
  return size;
}

}  // namespace titan
