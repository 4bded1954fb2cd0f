// The handwritten kernels, embedded in the plug-in and compiled by NVRTC. Blocks have kThreads threads.

using i64 = long long;

constexpr int kThreads = 256;
constexpr int kWarp = 32;

enum : i64 { kFloat32, kBFloat16, kFloat8E4M3, kFloat8E5M2 };  // as DType

#define FOR_EACH(i, count) \
  for (i64 i = i64{blockIdx.x} * kThreads + threadIdx.x; i < (count); i += i64{gridDim.x} * kThreads)

// ---- Elements ----

__device__ inline float widen_float8(unsigned bits, i64 type) {
  const bool e4m3 = type == kFloat8E4M3;
  const unsigned sign = (bits & 0x80) << 24;
  const unsigned rest = bits & 0x7f;
  if (rest > (e4m3 ? 0x7eU : 0x7cU)) return __uint_as_float(0x7fc00000);
  if (!e4m3 && rest == 0x7c) return __uint_as_float(sign | 0x7f800000);
  // The fields go where float32 has them, and a power of two corrects the bias, for subnormals too.
  return __uint_as_float(sign | rest << (e4m3 ? 20 : 21)) * (e4m3 ? 0x1p120F : 0x1p112F);
}

// Float32 or bfloat16.
__device__ inline float load_wide(const void* data, i64 type, i64 i) {
  if (type == kFloat32) return static_cast<const float*>(data)[i];
  return __uint_as_float(unsigned{static_cast<const unsigned short*>(data)[i]} << 16);
}

__device__ inline float load(const void* data, i64 type, i64 i) {
  if (type == kFloat32 || type == kBFloat16) return load_wide(data, type, i);
  return widen_float8(static_cast<const unsigned char*>(data)[i], type);
}

// Float32 or bfloat16.
__device__ inline void store(void* data, i64 type, i64 i, float value) {
  if (type == kFloat32) {
    static_cast<float*>(data)[i] = value;
    return;
  }
  const unsigned bits = __float_as_uint(value);
  static_cast<unsigned short*>(data)[i] = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Every thread gets the block's result.
template <typename Combine>
__device__ inline float reduce_block(float value, Combine combine) {
  __shared__ float partial[kThreads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = partial[0];
  for (int warp = 1; warp < kThreads / kWarp; ++warp) value = combine(value, partial[warp]);
  __syncthreads();
  return value;
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Largest {
  __device__ float operator()(float a, float b) const { return a > b ? a : b; }
};

// ---- Matmul ----

// Scales element (i, j), adds to it and rounds it. Null scales are 1, and a null addend is 0.
__device__ inline void write_product(float sum, const float* a_scale, const float* b_scale, i64 scale_step,
                                     void* out, i64 out_type, const void* addend, i64 i, i64 j, i64 n) {
  if (a_scale != nullptr) sum = sum * a_scale[i * scale_step] * b_scale[j * scale_step];
  store(out, out_type, i * n + j, addend != nullptr ? load(addend, out_type, i * n + j) + sum : sum);
}

// Into a larger matrix of the same type or of bfloat16, which holds every float8 value exactly.
extern "C" __global__ void pad_float8(const unsigned char* from, i64 type, i64 rows, i64 cols, i64 transposed,
                                      void* to, i64 to_type, i64 to_rows, i64 to_cols) {
  FOR_EACH(i, to_rows * to_cols) {
    const i64 row = i / to_cols;
    const i64 col = i % to_cols;
    const i64 at = transposed != 0 ? col * rows + row : row * cols + col;
    const unsigned char bits = row < rows && col < cols ? from[at] : 0;
    if (to_type == type) {
      static_cast<unsigned char*>(to)[i] = bits;
    } else {
      store(to, kBFloat16, i, widen_float8(bits, type));
    }
  }
}

extern "C" __global__ void finish_matmul(const float* product, i64 row_stride, const float* a_scale,
                                         const float* b_scale, i64 scale_step, void* out, i64 out_type,
                                         const void* addend, i64 m, i64 n) {
  FOR_EACH(at, m * n) {
    const i64 i = at / n;
    const i64 j = at % n;
    write_product(product[i * row_stride + j], a_scale, b_scale, scale_step, out, out_type, addend, i, j, n);
  }
}

extern "C" __global__ void plain_matmul(const void* a, i64 a_type, i64 a_step_i, i64 a_step_k, const void* b,
                                        i64 b_type, i64 b_step_j, i64 b_step_k, const float* a_scale,
                                        const float* b_scale, i64 scale_step, void* out, i64 out_type,
                                        const void* addend, i64 m, i64 n, i64 k) {
  FOR_EACH(at, m * n) {
    const i64 i = at / n;
    const i64 j = at % n;
    float sum = 0;
#pragma unroll 1
    for (i64 p = 0; p < k; ++p) {
      sum += load(a, a_type, i * a_step_i + p * a_step_k) * load(b, b_type, j * b_step_j + p * b_step_k);
    }
    write_product(sum, a_scale, b_scale, scale_step, out, out_type, addend, i, j, n);
  }
}

// ---- Gather and scatter ----

struct alignas(16) Vector {
  unsigned words[4];
};

// For rows too short to keep a block busy.
extern "C" __global__ void gather_words(const unsigned* table, const int* ids, unsigned* out, i64 table_rows,
                                        i64 cols, i64 count) {
  FOR_EACH(i, count * cols) {
    const i64 id = ids[i / cols];
    out[i] = id >= 0 && id < table_rows ? table[id * cols + i % cols] : 0;
  }
}

// A block per id.
template <typename T>
__device__ inline void gather(const T* table, const int* ids, T* out, i64 table_rows, i64 cols) {
  const i64 id = ids[blockIdx.x];
  for (i64 col = threadIdx.x; col < cols; col += kThreads) {
    T value{};
    if (id >= 0 && id < table_rows) value = table[id * cols + col];
    out[blockIdx.x * cols + col] = value;
  }
}

extern "C" __global__ void gather_vectors(const Vector* table, const int* ids, Vector* out, i64 table_rows,
                                          i64 cols) {
  gather(table, ids, out, table_rows, cols);
}

extern "C" __global__ void gather_bytes(const unsigned char* table, const int* ids, unsigned char* out,
                                        i64 table_rows, i64 cols) {
  gather(table, ids, out, table_rows, cols);
}

// A place in the order by id.
struct Place {
  int row;
  int run;  // at the first place of an id, how many rows have it; otherwise 0
};

// A warp per row counts the rows that go before it.
extern "C" __global__ void sort_ids(const int* ids, Place* places, i64 count) {
  const i64 row = (i64{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  if (row >= count) return;
  const int id = ids[row];
  const int lane = threadIdx.x % kWarp;
  int smaller = 0;
  int equal = 0;
  int earlier = 0;
  for (int other = lane; other < count; other += kWarp) {
    smaller += ids[other] < id ? 1 : 0;
    equal += ids[other] == id ? 1 : 0;
    earlier += ids[other] == id && other < row ? 1 : 0;
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    smaller += __shfl_xor_sync(0xffffffff, smaller, distance);
    equal += __shfl_xor_sync(0xffffffff, equal, distance);
    earlier += __shfl_xor_sync(0xffffffff, earlier, distance);
  }
  if (lane == 0) places[smaller + earlier] = {static_cast<int>(row), earlier == 0 ? equal : 0};
}

// A block per place and kThreads columns.
extern "C" __global__ void add_runs(const void* rows, i64 type, const int* ids, const Place* places,
                                    float* table, i64 cols, i64 table_rows) {
  constexpr int kBatch = 16;  // loads in flight, since a common token has thousands of rows
  const auto across = static_cast<unsigned>((cols + kThreads - 1) / kThreads);
  const Place* run = places + blockIdx.x / across;
  const i64 col = i64{blockIdx.x % across} * kThreads + threadIdx.x;
  const int length = run->run;
  if (length == 0 || col >= cols) return;
  const i64 id = ids[run->row];
  if (id < 0 || id >= table_rows) return;
  float sum = table[id * cols + col];
  int done = 0;
  for (; done + kBatch <= length; done += kBatch) {
    float batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = load_wide(rows, type, run[done + i].row * cols + col);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) sum += batch[i];
  }
  for (; done < length; ++done) sum += load_wide(rows, type, run[done].row * cols + col);
  table[id * cols + col] = sum;
}

// ---- Attention ----

// Turns each query's first key into cuDNN's ragged batch, with an entry per document and empty entries after
// them. One block; each thread takes a stretch of queries.
extern "C" __global__ void list_documents(const int* first_keys, int* q_lengths, int* kv_lengths,
                                          i64* q_offsets, i64* kv_offsets, i64* stats_offsets, i64 batch,
                                          i64 q_len, i64 kv_len, i64 heads, i64 kv_heads, i64 head_dim,
                                          i64 entries) {
  __shared__ int counts[kThreads];
  const i64 queries = batch * q_len;
  const i64 stretch = (queries + kThreads - 1) / kThreads;
  const i64 begin = threadIdx.x * stretch;
  const i64 end = begin + stretch < queries ? begin + stretch : queries;
  const auto starts_document = [&](i64 query) {
    return query % q_len == 0 || first_keys[query] != first_keys[query - 1];
  };

  int count = 0;
  for (i64 query = begin; query < end; ++query) count += starts_document(query) ? 1 : 0;
  counts[threadIdx.x] = count;
  __syncthreads();
  int entry = 0;
  int documents = 0;
  for (unsigned thread = 0; thread < kThreads; ++thread) {
    if (thread == threadIdx.x) entry = documents;
    documents += counts[thread];
  }
  if (documents > entries) __trap();  // dropping one would be a silently wrong gradient

  // In tokens at first.
  for (i64 query = begin; query < end; ++query) {
    if (starts_document(query)) stats_offsets[entry++] = query;
  }
  for (i64 i = documents + threadIdx.x; i <= entries; i += kThreads) stats_offsets[i] = queries;
  __syncthreads();
  for (i64 i = threadIdx.x; i <= entries; i += kThreads) {
    const i64 query = stats_offsets[i];
    i64 key = batch * kv_len;
    if (i < documents) key = query / q_len * kv_len + first_keys[query];
    q_offsets[i] = query * heads * head_dim;
    kv_offsets[i] = key * kv_heads * head_dim;
    if (i == entries) continue;
    const i64 length = stats_offsets[i + 1] - query;
    q_lengths[i] = static_cast<int>(length);
    kv_lengths[i] =
        i < documents ? static_cast<int>(query % q_len + kv_len - q_len + length - first_keys[query]) : 0;
  }
  __syncthreads();
  for (i64 i = threadIdx.x; i <= entries; i += kThreads) stats_offsets[i] *= heads;
}

// From an index of [batch, length, heads, width] to that of [batch, heads, length, width].
__device__ inline i64 packed_index(i64 i, i64 length, i64 heads, i64 width) {
  const i64 head = i / width % heads;
  const i64 token = i / width / heads;
  return ((token / length * heads + head) * length + token % length) * width + i % width;
}

extern "C" __global__ void pack_heads(const void* tensor, i64 type, float* packed, i64 batch, i64 length,
                                      i64 heads, i64 width) {
  FOR_EACH(i, batch * length * heads * width) {
    packed[packed_index(i, length, heads, width)] = load(tensor, type, i);
  }
}

extern "C" __global__ void unpack_heads(void* tensor, i64 type, const float* packed, i64 batch, i64 length,
                                        i64 heads, i64 width) {
  FOR_EACH(i, batch * length * heads * width) {
    store(tensor, type, i, packed[packed_index(i, length, heads, width)]);
  }
}

// A block per row of a tile's scores, in place. Its columns are `keys` keys from `first_key` on. `first_keys`
// and `stats` may be null.
extern "C" __global__ void masked_softmax(float* scores, const int* first_keys, float* stats, float scale,
                                          i64 first_query, i64 rows, i64 first_key, i64 keys, i64 window,
                                          i64 row_stride, i64 q_len, i64 kv_len, i64 kv_heads, i64 group) {
  const i64 matrix = blockIdx.x / rows;
  const i64 sequence = matrix / kv_heads;
  const i64 query = first_query + blockIdx.x % rows / group;
  const i64 end = query + kv_len - q_len + 1 - first_key;
  const i64 document = (first_keys == nullptr ? 0 : first_keys[sequence * q_len + query]) - first_key;
  const i64 begin = window > 0 && end - window > document ? end - window : document;
  float* row = scores + blockIdx.x * row_stride;

  float top = __uint_as_float(0xff800000);
  for (i64 key = begin + threadIdx.x; key < end; key += kThreads) top = Largest{}(top, row[key] * scale);
  top = reduce_block(top, Largest{});
  float sum = 0;
  for (i64 key = begin + threadIdx.x; key < end; key += kThreads) sum += expf(row[key] * scale - top);
  sum = reduce_block(sum, Sum{});
  for (i64 key = threadIdx.x; key < keys; key += kThreads) {
    row[key] = key >= begin && key < end ? expf(row[key] * scale - top) / sum : 0;
  }
  if (stats == nullptr || threadIdx.x != 0) return;
  const i64 heads = kv_heads * group;
  const i64 head = matrix % kv_heads * group + blockIdx.x % group;
  stats[first_keys == nullptr ? (sequence * heads + head) * q_len + query
                              : (sequence * q_len + query) * heads + head] = top + logf(sum);
}

// A block per row. Turns the gradient of the probabilities into that of the unscaled scores.
extern "C" __global__ void softmax_backward(const float* probabilities, float* gradients, float scale,
                                            i64 keys, i64 row_stride) {
  const float* p = probabilities + blockIdx.x * row_stride;
  float* g = gradients + blockIdx.x * row_stride;
  float mean = 0;
  for (i64 key = threadIdx.x; key < keys; key += kThreads) mean += p[key] * g[key];
  mean = reduce_block(mean, Sum{});
  for (i64 key = threadIdx.x; key < keys; key += kThreads) g[key] = p[key] * (g[key] - mean) * scale;
}
