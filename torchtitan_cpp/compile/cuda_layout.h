// How a CUDA launch shares a grid among blocks and threads.
//
// A chunk is a few adjacent columns. `lanes` adjacent threads work on one row, taking its chunks in turn, so
// a block works on `slices` rows at once. It does that `steps` times, which covers a band of rows. Without
// row reductions or a total sum, wide rows are cut into segments, each with its own blocks.
//
// Whatever affects the order of a sum depends on the grid's shape alone.
#pragma once

#include <cstdint>
#include <vector>

#include "torchtitan_cpp/compile/row_plan.h"

namespace titan {

constexpr int64_t kCudaThreads = 256;

// The columns in a chunk: 8, so 16 bytes of bfloat16, or the largest power of two that divides the row. A
// program that stores float32 takes 4, so that a warp's store has no gaps, unless that would change the order
// of a sum.
int64_t cuda_chunk_cols(const RowProgram& program);

struct CudaLayout {
  int64_t chunk_cols = 1;
  int64_t lanes = 1;
  int64_t steps = 1;
  int64_t chunks = 1;  // that a thread takes in one row
  int64_t segments = 1;
  int64_t bands = 1;
  // A thread holds its chunks in registers from pass to pass, and its per-column results from row to row.
  bool resident = false;
  int64_t batch = 1;            // chunks whose loads are in flight together; all of them, if resident
  int64_t steps_in_flight = 1;  // whose loads are issued together; divides `steps`, and is 1 unless resident

  int64_t slices() const { return kCudaThreads / lanes; }
  int64_t band_rows() const { return slices() * steps; }
  int64_t segment_cols() const { return lanes * chunks * chunk_cols; }
  int64_t blocks() const { return bands * segments; }
};

// The outputs of each launch, in order. There is one launch unless the layout that suits the others would
// change the order of a sum, or tiles would overflow shared memory. Outputs that may be in place come last.
std::vector<std::vector<int>> split_into_launches(const RowProgram& program);

CudaLayout choose_cuda_layout(const RowPlan& plan);

}  // namespace titan
