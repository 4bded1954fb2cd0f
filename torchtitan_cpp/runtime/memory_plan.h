// Packs buffers with known lifetimes into one arena.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace titan {

inline constexpr int64_t kBufferAlignment = 256;

// What memory is used for.
enum class MemoryKind : uint8_t {
  kWeights,          // this rank's shards: the masters, and their casts
  kGradients,        // its shards, and whole gradients on their way to being reduced
  kOptimizerState,   // moments, and what an update works in
  kGatheredWeights,  // whole weights, which FSDP has gathered
  kActivations,      // saved or in use, and their gradients
  kWorkspace,        // the kernels' own, tables, scales, tokens, and the gaps between buffers
};
inline constexpr int kMemoryKindCount = 6;

// "gathered_weights" and so on
std::string_view name_of(MemoryKind kind);

struct PlannedBuffer {
  int64_t bytes = 0;
  int first_use = -1;  // inclusive, on any one clock; -1 if never used
  int last_use = -1;
  int64_t offset = 0;

  void use_at(int time);
};

// Sets the offsets so that buffers alive together do not overlap. Returns the arena's size.
int64_t plan_memory(std::span<PlannedBuffer> buffers);

}  // namespace titan
