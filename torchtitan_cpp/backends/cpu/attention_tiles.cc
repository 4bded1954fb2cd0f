// Scores are kept as [key][query], so that a vector's lanes are queries and the softmax never has to sum
// across lanes. They carry a factor of log2(e), so that the exponential is a power of two.
#include "torchtitan_cpp/backends/cpu/attention_tiles.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "torchtitan_cpp/backends/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "torchtitan_cpp/backends/cpu/attention_tiles.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "torchtitan_cpp/backends/cpu/tile_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace titan::cpu::HWY_NAMESPACE {
namespace {

// Every row has kTileQueries columns.
struct Scratch {
  explicit Scratch(const QueryTile& tile)
      : q(tile.scratch),
        d_out(q + tile.width * kTileQueries),
        result(d_out + tile.width * kTileQueries),
        scores(result + tile.width * kTileQueries),
        d_scores(scores + kTileKeys * kTileQueries),
        offsets(d_scores + kTileKeys * kTileQueries),
        sums(offsets + kTileQueries) {}

  float* q;         // `width` rows
  float* d_out;     // `width` rows
  float* result;    // `width` rows: out, or d_q
  float* scores;    // kTileKeys rows; they become probabilities
  float* d_scores;  // kTileKeys rows
  float* offsets;   // what the softmax subtracts: the largest score so far, or the stats
  float* sums;      // of the probabilities so far, or of d_out * out
};

struct KeyRange {
  int64_t first = 0;
  int64_t count = 0;
};

KeyRange keys_from(int64_t first, const QueryTile& tile) {
  return {first, std::min(kTileKeys, tile.last_keys.back() + 1 - first)};
}

double softmax_scale(const QueryTile& tile) { return 1 / std::sqrt(static_cast<double>(tile.head_dim)); }

void start_tile(const QueryTile& tile, const Scratch& scratch) {
  const auto factor = static_cast<float>(softmax_scale(tile) * std::numbers::log2e);
  transpose(tile.q, kTileQueries, tile.width, factor, scratch.q);
  std::fill_n(scratch.result, tile.width * kTileQueries, 0.0F);
  std::fill_n(scratch.sums, kTileQueries, 0.0F);
}

// dots[key][query] = the dot product of a key's row of `sequence` and a query's column of `queries`.
void dot_with_keys(const QueryTile& tile, KeyRange keys, const float* sequence, const float* queries,
                   float* dots) {
  multiply<Left::kPlain, Result::kStore>({sequence + keys.first * tile.width, tile.width, queries, dots,
                                          keys.count, kTileQueries, tile.head_dim});
}

// Adds the keys' rows of `sequence`, weighted, to each query's column of `queries`.
void add_to_queries(const QueryTile& tile, KeyRange keys, const float* weights, const float* sequence,
                    float* queries) {
  multiply<Left::kTransposed, Result::kAdd>({sequence + keys.first * tile.width, tile.width, weights, queries,
                                             tile.head_dim, kTileQueries, keys.count});
}

// Adds the queries' rows of `queries`, weighted, to each key's row of `sequence`.
void add_to_keys(const QueryTile& tile, KeyRange keys, const float* weights, const float* queries,
                 float* sequence) {
  multiply<Left::kPlain, Result::kAdd>({weights, kTileQueries, queries, sequence + keys.first * tile.width,
                                        keys.count, tile.width, tile.queries});
}

void compute_scores(const QueryTile& tile, KeyRange keys, const Scratch& scratch) {
  dot_with_keys(tile, keys, tile.k, scratch.q, scratch.scores);
  const int32_t first_seen_by_all = tile.first_keys.back();
  const int32_t last_seen_by_all = tile.last_keys.front();
  if (keys.first >= first_seen_by_all && keys.first + keys.count - 1 <= last_seen_by_all) return;

  const hn::RebindToSigned<Floats> di;
  const Vector hidden_score = splat(-std::numeric_limits<float>::infinity());
  for (int64_t query = 0; query < kTileQueries; query += kLanes) {
    const auto first = hn::LoadU(di, tile.first_keys.data() + query);
    const auto last = hn::LoadU(di, tile.last_keys.data() + query);
    float* scores = scratch.scores + query;
    for (int64_t row = 0; row < keys.count; ++row, scores += kTileQueries) {
      const auto key = hn::Set(di, static_cast<int32_t>(keys.first + row));
      const auto hidden = hn::RebindMask(Floats(), hn::Or(hn::Lt(key, first), hn::Gt(key, last)));
      store(hn::IfThenElse(hidden, hidden_score, load(scores)), scores);
    }
  }
}

// In four chains, to hide the latency. It may drop a NaN, which the exponential then carries.
HWY_INLINE Vector column_max(const float* column, int64_t rows, Vector start) {
  Vector a = start;
  Vector b = start;
  Vector c = start;
  Vector d = start;
  for (; rows >= 4; rows -= 4, column += 4 * kTileQueries) {
    a = hn::Max(a, load(column));
    b = hn::Max(b, load(column + kTileQueries));
    c = hn::Max(c, load(column + 2 * kTileQueries));
    d = hn::Max(d, load(column + 3 * kTileQueries));
  }
  for (; rows > 0; --rows, column += kTileQueries) a = hn::Max(a, load(column));
  return hn::Max(hn::Max(a, b), hn::Max(c, d));
}

// One step of the online softmax: exponentiates the scores, and rescales what earlier keys gave.
void advance_softmax(int64_t keys, int64_t head_dim, const Scratch& scratch) {
  for (int64_t query = 0; query < kTileQueries; query += kLanes) {
    float* scores = scratch.scores + query;
    const Vector old_max = load(scratch.offsets + query);
    const Vector new_max = column_max(scores, keys, old_max);
    Vector sum = hn::Zero(Floats());
    for (int64_t key = 0; key < keys; ++key, scores += kTileQueries) {
      const Vector probability = exp2_nonpositive(hn::Sub(load(scores), new_max));
      store(probability, scores);
      sum = hn::Add(sum, probability);
    }
    const Vector decay = exp2_nonpositive(hn::Sub(old_max, new_max));
    store(new_max, scratch.offsets + query);
    store(hn::MulAdd(load(scratch.sums + query), decay, sum), scratch.sums + query);
    float* out = scratch.result + query;
    for (int64_t row = 0; row < head_dim; ++row, out += kTileQueries) store(hn::Mul(load(out), decay), out);
  }
}

void forward(const QueryTile& tile) {
  const Scratch scratch(tile);
  start_tile(tile, scratch);
  // Finite, so that a query which sees no key of the first range does not subtract infinity from itself.
  std::fill_n(scratch.offsets, kTileQueries, std::numeric_limits<float>::lowest());
  for (int64_t first = tile.first_keys.front(); first <= tile.last_keys.back(); first += kTileKeys) {
    const KeyRange keys = keys_from(first, tile);
    compute_scores(tile, keys, scratch);
    advance_softmax(keys.count, tile.head_dim, scratch);
    add_to_queries(tile, keys, scratch.scores, tile.v, scratch.result);
  }
  for (int64_t query = 0; query < kTileQueries; query += kLanes) {
    const Vector inverse = hn::Div(splat(1), load(scratch.sums + query));
    float* out = scratch.result + query;
    for (int64_t row = 0; row < tile.head_dim; ++row, out += kTileQueries)
      store(hn::Mul(load(out), inverse), out);
  }
  transpose(scratch.result, tile.width, kTileQueries, 1, tile.out);
  for (int64_t query = 0; query < tile.queries; ++query) {
    tile.stats[query] = scratch.offsets[query] + std::log2(scratch.sums[query]);
  }
}

// Turns scores into probabilities, and the probabilities' gradients into the scores'.
void differentiate_softmax(int64_t keys, const Scratch& scratch) {
  for (int64_t query = 0; query < kTileQueries; query += kLanes) {
    const Vector offset = load(scratch.offsets + query);
    const Vector mean = load(scratch.sums + query);
    float* scores = scratch.scores + query;
    float* d_scores = scratch.d_scores + query;
    for (int64_t key = 0; key < keys; ++key, scores += kTileQueries, d_scores += kTileQueries) {
      const Vector probability = exp2_nonpositive(hn::Sub(load(scores), offset));
      store(probability, scores);
      store(hn::Mul(probability, hn::Sub(load(d_scores), mean)), d_scores);
    }
  }
}

void backward(const QueryTile& tile) {
  const Scratch scratch(tile);
  const auto scale = static_cast<float>(softmax_scale(tile));
  start_tile(tile, scratch);
  transpose(tile.d_out, kTileQueries, tile.width, 1, scratch.d_out);
  std::fill_n(scratch.offsets, kTileQueries, 0.0F);
  std::copy_n(tile.stats, tile.queries, scratch.offsets);
  for (int64_t query = 0; query < tile.queries; ++query) {
    Vector dot = hn::Zero(Floats());
    for (int64_t i = query * tile.width; i < (query + 1) * tile.width; i += kLanes) {
      dot = hn::MulAdd(load(tile.out + i), load(tile.d_out + i), dot);
      store(hn::Mul(load(tile.q + i), splat(scale)), tile.q + i);  // as d_k needs it
    }
    scratch.sums[query] = hn::GetLane(hn::SumOfLanes(Floats(), dot));
  }
  for (int64_t first = tile.first_keys.front(); first <= tile.last_keys.back(); first += kTileKeys) {
    const KeyRange keys = keys_from(first, tile);
    compute_scores(tile, keys, scratch);
    dot_with_keys(tile, keys, tile.v, scratch.d_out, scratch.d_scores);
    differentiate_softmax(keys.count, scratch);
    add_to_keys(tile, keys, scratch.scores, tile.d_out, tile.d_v);
    add_to_keys(tile, keys, scratch.d_scores, tile.q, tile.d_k);
    add_to_queries(tile, keys, scratch.d_scores, tile.k, scratch.result);
  }
  transpose(scratch.result, tile.width, kTileQueries, scale, tile.d_q);
}

}  // namespace
}  // namespace titan::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace titan::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void attend_forward(const QueryTile& tile) { HWY_DYNAMIC_DISPATCH(forward)(tile); }
void attend_backward(const QueryTile& tile) { HWY_DYNAMIC_DISPATCH(backward)(tile); }

}  // namespace titan::cpu
#endif
