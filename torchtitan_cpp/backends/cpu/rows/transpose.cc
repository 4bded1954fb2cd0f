#include "torchtitan_cpp/backends/cpu/rows/transpose.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

namespace titan::cpu {
namespace {

// Squares with rows of 16 bytes, which every target can shuffle.
template <typename T>
struct Square {
  static constexpr int64_t kSide = 16 / sizeof(T);
  using Row [[gnu::vector_size(16)]] = T;
  using Lane = std::conditional_t<std::is_same_v<T, float>, uint32_t, T>;
  using Lanes [[gnu::vector_size(16)]] = Lane;

  template <size_t kFrom, size_t... kLane>
  static Row interleave(Row a, Row b, std::index_sequence<kLane...> /*lanes*/) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (kFrom + kLane / 2 + kLane % 2 * kSide)...);
#else
    return __builtin_shuffle(a, b, Lanes{(kFrom + kLane / 2 + kLane % 2 * kSide)...});
#endif
  }

  // Interleaving the two halves log2(side) times transposes.
  static void transpose(const T* from, int64_t from_pitch, T* to, int64_t to_pitch) {
    constexpr auto kLanes = std::make_index_sequence<kSide>();
    Row rows[kSide];  // a template argument would lose the vector attribute
    Row next[kSide];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) std::memcpy(&rows[i], from + i * from_pitch, sizeof(Row));
#pragma GCC unroll 4
    for (int64_t round = 1; round < kSide; round *= 2) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kSide / 2; ++i) {
        next[2 * i] = interleave<0>(rows[i], rows[i + kSide / 2], kLanes);
        next[2 * i + 1] = interleave<kSide / 2>(rows[i], rows[i + kSide / 2], kLanes);
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) rows[i] = next[i];
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) std::memcpy(to + i * to_pitch, &rows[i], sizeof(Row));
  }
};

template <typename T>
void transpose_block(int64_t rows, int64_t cols, const T* from, int64_t from_pitch, T* to, int64_t to_pitch) {
  constexpr int64_t kSide = Square<T>::kSide;
  int64_t row = 0;
  for (; cols == kSide && row + kSide <= rows; row += kSide) {
    Square<T>::transpose(from + row * from_pitch, from_pitch, to + row, to_pitch);
  }
  for (; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) to[col * to_pitch + row] = from[row * from_pitch + col];
  }
}

// Goes through a small buffer, so that each cache line of `to` is written in one go.
template <typename T>
void transpose_as(const Matrix& shape, const T* from, int64_t from_pitch, T* to, int64_t to_pitch,
                  bool accumulate) {
  constexpr int64_t kSide = Square<T>::kSide;
  constexpr int64_t kRun = 64;
  std::array<T, kSide * kRun> buffer{};
  for (int64_t col = 0; col < shape.cols; col += kSide) {
    const int64_t cols = std::min(kSide, shape.cols - col);
    for (int64_t row = 0; row < shape.rows; row += kRun) {
      const int64_t rows = std::min(kRun, shape.rows - row);
      transpose_block(rows, cols, from + row * from_pitch + col, from_pitch, buffer.data(), kRun);
      for (int64_t i = 0; i < cols; ++i) {
        const T* run = buffer.data() + i * kRun;
        T* out = to + (col + i) * to_pitch + row;
        if (accumulate) {
          std::transform(out, out + rows, run, out, [](T a, T b) { return static_cast<T>(a + b); });
        } else {
          std::copy_n(run, rows, out);
        }
      }
    }
  }
}

}  // namespace

void transpose(const Matrix& shape, const void* from, int64_t from_pitch, void* to, int64_t to_pitch,
               bool accumulate) {
  const auto as = [&]<typename T>(T /*element*/) {
    transpose_as(shape, static_cast<const T*>(from), from_pitch, static_cast<T*>(to), to_pitch, accumulate);
  };
  if (size_of(shape.dtype) == 1) {
    as(uint8_t{});
  } else if (size_of(shape.dtype) == 2) {
    as(uint16_t{});
  } else {
    as(float{});  // moves an int32's bits unchanged
  }
}

}  // namespace titan::cpu
