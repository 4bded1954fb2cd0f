// The handwritten kernels for mixtures of experts. They are compiled after kernels.cu, as one source with it.

// ---- Routing ----

// How many earlier threads of the block have `flag`. Every thread also gets the `total`.
__device__ inline int count_before(bool flag, int& total) {
  __shared__ int by_warp[kThreads / kWarp];
  int before = 0;
  int sum = flag ? 1 : 0;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int other = __shfl_xor_sync(0xffffffff, sum, distance);
    if ((threadIdx.x & distance) != 0) before += other;
    sum += other;
  }
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = sum;
  __syncthreads();
  total = 0;
  for (unsigned warp = 0; warp < kThreads / kWarp; ++warp) {
    if (warp < threadIdx.x / kWarp) before += by_warp[warp];
    total += by_warp[warp];
  }
  __syncthreads();
  return before;
}

// A block per chunk of kThreads tokens and group. A place is for now the token's number among the block's.
extern "C" __global__ void count_tokens(const float* gates, i64 tokens, i64 groups, i64 width, int* counts,
                                        int* places) {
  const i64 token = blockIdx.x / groups * kThreads + threadIdx.x;
  const i64 pair = token * groups + blockIdx.x % groups;
  bool goes = false;
  for (i64 i = 0; i < width && token < tokens; ++i) goes = goes || gates[pair * width + i] != 0;
  int total = 0;
  const int before = count_before(goes, total);
  if (token < tokens) places[pair] = goes ? before : -1;
  if (threadIdx.x == 0) counts[blockIdx.x] = total;
}

// One block. Each count becomes that of its group in the earlier chunks.
extern "C" __global__ void start_groups(int* counts, i64 chunks, i64 groups, i64 rows, i64 alignment,
                                        i64 has_segments, int* offsets, float* left_out) {
  for (i64 group = threadIdx.x; group < groups; group += kThreads) {
    int sum = 0;
    for (i64 chunk = 0; chunk < chunks; ++chunk) {
      const int count = counts[chunk * groups + group];
      counts[chunk * groups + group] = sum;
      sum += count;
    }
    offsets[group + 1] = sum;
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  i64 start = 0;
  i64 without_room = 0;
  offsets[0] = 0;
  for (i64 group = 0; group < groups; ++group) {
    const i64 count = offsets[group + 1];
    i64 room = has_segments != 0 ? rows / groups : (count + alignment - 1) / alignment * alignment;
    if (room > rows - start) room = rows - start;
    if (count > room) without_room += count - room;
    start += room;
    offsets[group + 1] = static_cast<int>(start);
  }
  *left_out = static_cast<float>(without_room);
}

extern "C" __global__ void place_tokens(const int* earlier, const int* offsets, i64 tokens, i64 groups,
                                        int* token_of_row, int* pair_of_row, int* places) {
  FOR_EACH(pair, tokens * groups) {
    if (places[pair] < 0) continue;
    const i64 token = pair / groups;
    const i64 group = pair % groups;
    const int row = offsets[group] + earlier[token / kThreads * groups + group] + places[pair];
    const bool fits = row < offsets[group + 1];
    places[pair] = fits ? row : -1;
    if (!fits) continue;
    token_of_row[row] = static_cast<int>(token);
    pair_of_row[row] = static_cast<int>(pair);
  }
}

// A block per token. It first lists the few places that the token has.
extern "C" __global__ void collect_rows(const void* rows, i64 type, i64 row_count, i64 cols,
                                        const int* places, i64 groups, void* out) {
  constexpr int kMostGroups = 4096;  // kMostExperts
  __shared__ int found[kMostGroups];
  int count = 0;
  for (i64 first = 0; first < groups; first += kThreads) {
    const int place = first + threadIdx.x < groups ? places[blockIdx.x * groups + first + threadIdx.x] : -1;
    const bool is_used = place >= 0 && place < row_count;
    int total = 0;
    const int before = count_before(is_used, total);
    if (count + total > kMostGroups) __trap();
    if (is_used) found[count + before] = place;
    count += total;
  }
  __syncthreads();
  for (i64 col = threadIdx.x; col < cols; col += kThreads) {
    float sum = 0;
#pragma unroll 4
    for (int i = 0; i < count; ++i) sum += load_wide(rows, type, found[i] * cols + col);
    store(out, type, blockIdx.x * cols + col, sum);
  }
}

// ---- Grouped matmul ----

enum : i64 { kStackedColumns, kStackedDepth, kStackedOutputs };  // as Stacking

// One group's product: its sizes, and where it starts in the operands as they are multiplied, and in the
// output.
struct GroupPart {
  __device__ GroupPart(const int* offsets, i64 group, i64 stacking, i64 all_m, i64 n, i64 all_k) {
    const i64 start = offsets[group];
    const i64 length = offsets[group + 1] - start;
    const bool by_terms = stacking == kStackedOutputs;
    m = by_terms ? all_m : length;
    k = by_terms ? length : all_k;
    a_row = by_terms ? 0 : start;
    a_col = by_terms ? start : 0;
    b_row = stacking == kStackedDepth ? group * k : a_col;
    b_col = stacking == kStackedColumns ? group * n : 0;
    out_row = by_terms ? group * m : start;
  }

  i64 m, k, a_row, a_col, b_row, b_col, out_row;
};

__device__ inline i64 bytes_of(i64 type) { return type == kFloat32 ? 4 : type == kBFloat16 ? 2 : 1; }

// Writes cuBLASLt's arguments: the arrays of GroupArray, `array_bytes` apart.
extern "C" __global__ void list_groups(const int* offsets, i64 groups, i64 stacking, i64 m, i64 n, i64 k,
                                       const char* a, i64 a_type, i64 a_step_i, i64 a_step_k, const char* b,
                                       i64 b_type, i64 b_step_j, i64 b_step_k, const float* a_scale,
                                       const float* b_scale, const char* out, i64 out_type,
                                       const char* addend, char* arrays, i64 array_bytes) {
  FOR_EACH(group, groups) {
    const GroupPart part(offsets, group, stacking, m, n, k);
    const i64 out_bytes = part.out_row * n * bytes_of(out_type);
    const i64 sizes[] = {part.m, n, part.k, a_step_i * a_step_k, b_step_j * b_step_k};  // one step is 1
    const char* const pointers[] = {a + (part.a_row * a_step_i + part.a_col * a_step_k) * bytes_of(a_type),
                                    b + (part.b_col * b_step_j + part.b_row * b_step_k) * bytes_of(b_type),
                                    (addend != nullptr ? addend : out) + out_bytes, out + out_bytes};
    char* array = arrays;
    for (const i64 size : sizes) {
      reinterpret_cast<int*>(array)[group] = static_cast<int>(size);
      array += array_bytes;
    }
    for (const char* pointer : pointers) {
      reinterpret_cast<const char**>(array)[group] = pointer;
      array += array_bytes;
    }
    if (group > 0) continue;
    reinterpret_cast<float*>(array)[0] = a_scale != nullptr ? *a_scale * *b_scale : 1;
    reinterpret_cast<float*>(array)[4] = addend != nullptr ? 1 : 0;
  }
}

// Scales element (i, j) of a group's product, adds to it and rounds it.
__device__ inline void write_part(float sum, const GroupPart& part, const float* a_scale,
                                  const float* b_scale, i64 scale_step, void* out, i64 out_type,
                                  const void* addend, i64 i, i64 j, i64 n) {
  if (a_scale != nullptr)
    sum = sum * a_scale[(part.a_row + i) * scale_step] * b_scale[(part.b_col + j) * scale_step];
  write_product(sum, nullptr, nullptr, 0, out, out_type, addend, part.out_row + i, j, n);
}

// A warp per row of the output. It zeroes those that have no terms, and finishes the others from `product`,
// if that is not null, with scales by row.
extern "C" __global__ void finish_groups(const int* offsets, i64 groups, i64 stacking, i64 m, i64 n, i64 k,
                                         const float* product, const float* a_scale, const float* b_scale,
                                         void* out, i64 out_type, const void* addend) {
  const bool by_terms = stacking == kStackedOutputs;
  FOR_EACH(at, (by_terms ? groups * m : m) * kWarp) {
    const i64 row = at / kWarp;
    i64 group = by_terms ? row / m : 0;
    if (by_terms ? offsets[group] == offsets[group + 1] : row >= offsets[groups]) {
      for (i64 j = at % kWarp; j < n && addend != out; j += kWarp) store(out, out_type, row * n + j, 0);
    } else if (product != nullptr) {
      while (!by_terms && offsets[group + 1] <= row) ++group;
      const GroupPart part(offsets, group, stacking, m, n, k);
      for (i64 j = at % kWarp; j < n; j += kWarp)
        write_part(product[row * n + j], part, a_scale, b_scale, 1, out, out_type, addend, row - part.out_row,
                   j, n);
    }
  }
}

// A block per tile of a group's product, and some to spare. A thread sums 4 x 4 of its elements.
extern "C" __global__ void grouped_matmul(const int* offsets, i64 groups, i64 stacking, i64 m, i64 n, i64 k,
                                          const void* a, i64 a_type, i64 a_step_i, i64 a_step_k,
                                          const void* b, i64 b_type, i64 b_step_j, i64 b_step_k,
                                          const float* a_scale, const float* b_scale, i64 scale_step,
                                          void* out, i64 out_type, const void* addend) {
  constexpr int kTile = 64;
  constexpr int kDepth = 32;
  constexpr int kEach = 4;
  constexpr int kAcross = kTile / kEach;
  __shared__ float a_panel[kDepth][kTile + 1];
  __shared__ float b_panel[kDepth][kTile + 1];
  const i64 col_tiles = (n + kTile - 1) / kTile;
  const i64 first_col = blockIdx.x % col_tiles * kTile;
  i64 first_row = blockIdx.x / col_tiles * kTile;
  i64 group = 0;
  for (; group < groups; ++group) {
    const i64 rows = stacking == kStackedOutputs ? m : offsets[group + 1] - offsets[group];
    if (first_row < rows) break;
    first_row -= (rows + kTile - 1) / kTile * kTile;
  }
  if (group == groups) return;
  const GroupPart part(offsets, group, stacking, m, n, k);
  const int down = threadIdx.x / kAcross;
  const int across = threadIdx.x % kAcross;
  float sums[kEach][kEach] = {};
  for (i64 first_term = 0; first_term < part.k; first_term += kDepth) {
    // Neighbouring threads read neighbouring elements.
    const auto fill = [&](float(*panel)[kTile + 1], const void* from, i64 type, i64 line, i64 lines,
                          i64 line_step, i64 term, i64 term_step) {
      for (int at = threadIdx.x; at < kDepth * kTile; at += kThreads) {
        const int p = term_step == 1 ? at % kDepth : at / kTile;
        const int i = term_step == 1 ? at / kDepth : at % kTile;
        panel[p][i] = i < lines && first_term + p < part.k
                          ? load(from, type, (line + i) * line_step + (term + first_term + p) * term_step)
                          : 0;
      }
    };
    fill(a_panel, a, a_type, part.a_row + first_row, part.m - first_row, a_step_i, part.a_col, a_step_k);
    fill(b_panel, b, b_type, part.b_col + first_col, n - first_col, b_step_j, part.b_row, b_step_k);
    __syncthreads();
    for (int p = 0; p < kDepth; ++p) {
#pragma unroll
      for (int e = 0; e < kEach * kEach; ++e)
        sums[e / kEach][e % kEach] +=
            a_panel[p][down + e / kEach * kAcross] * b_panel[p][across + e % kEach * kAcross];
    }
    __syncthreads();
  }
#pragma unroll
  for (int e = 0; e < kEach * kEach; ++e) {
    const i64 i = first_row + down + e / kEach * kAcross;
    const i64 j = first_col + across + e % kEach * kAcross;
    if (i < part.m && j < n)
      write_part(sums[e / kEach][e % kEach], part, a_scale, b_scale, scale_step, out, out_type, addend, i, j,
                 n);
  }
}
