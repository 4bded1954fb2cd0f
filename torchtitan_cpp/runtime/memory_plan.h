// Packs buffers with known lifetimes into one arena.
#pragma once

#include <cstdint>
#include <span>

namespace titan {

inline constexpr int64_t kBufferAlignment = 256;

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
