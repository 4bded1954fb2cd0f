// The arithmetic of attention: one head's tile of consecutive queries against the keys that they see.
#pragma once

#include <array>
#include <cstdint>

namespace titan::cpu {

constexpr int64_t kTileQueries = 32;
constexpr int64_t kTileKeys = 64;
constexpr int64_t kWidthMultiple = 16;  // the widest vector

// Every matrix is float32, with rows of `width` elements that are zero beyond head_dim. Those with a row per
// query have room for kTileQueries rows.
struct QueryTile {
  int64_t queries = 0;
  int64_t head_dim = 0;
  int64_t width = 0;

  // The range of keys that each query sees. Neither end falls; unused entries repeat the last query's.
  std::array<int32_t, kTileQueries> first_keys{};
  std::array<int32_t, kTileQueries> last_keys{};

  float* k = nullptr;  // the whole sequence
  float* v = nullptr;
  float* q = nullptr;
  float* out = nullptr;
  float* stats = nullptr;  // `queries` values: log2 of the sum of the exponentials
  float* scratch = nullptr;

  // Backward only.
  float* d_out = nullptr;
  float* d_q = nullptr;
  float* d_k = nullptr;  // the whole sequence
  float* d_v = nullptr;
};

constexpr int64_t tile_scratch_floats(int64_t width) {
  return kTileQueries * (3 * width + 2 * kTileKeys + 2);
}

// Writes `out` and `stats`.
void attend_forward(const QueryTile& tile);

// Writes `d_q`, and adds to `d_k` and `d_v`. Overwrites `q`.
void attend_backward(const QueryTile& tile);

}  // namespace titan::cpu
