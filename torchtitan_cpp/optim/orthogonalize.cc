#include "torchtitan_cpp/optim/orthogonalize.h"

#include <algorithm>

#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

// The quintic x -> a x + b x^3 + c x^5, of Jordan and others (2024). Five steps take any singular value from
// 0.003 to 1 into about 0.7 to 1.2.
constexpr float kLinear = 3.4445F;
constexpr float kCubic = -4.7750F;
constexpr float kQuintic = 2.0315F;
constexpr int kIterations = 5;
constexpr float kLeastNorm = 1e-7F;

Array scratch(ProgramBuilder& builder, const Matrix& shape) {
  return builder.temporary(shape, MemoryKind::kOptimizerState);
}

void multiply(ProgramBuilder& builder, const Array& a, bool transpose_a, const Array& b, bool transpose_b,
              const Array& product) {
  const MatmulSpec spec{.m = product.shape.rows,
                        .n = product.shape.cols,
                        .k = transpose_a ? a.shape.rows : a.shape.cols,
                        .a_dtype = a.shape.dtype,
                        .b_dtype = b.shape.dtype,
                        .out_dtype = product.shape.dtype,
                        .transpose_a = transpose_a,
                        .transpose_b = transpose_b};
  builder.kernel("newton_schulz", spec, {a.region, b.region, product.region});
}

// x = x_factor x + y_factor y, rounded once.
void combine_into(ProgramBuilder& builder, const Array& x, float x_factor, const Array& y, float y_factor) {
  builder.rows("newton_schulz_sum", {x, y}, {x},
               [&](RowBuilder& b) { b.store(b.input(0) * x_factor + b.input(1) * y_factor, b.dtype(0)); });
}

// For matrices of one shape, in turn.
class NewtonSchulz {
 public:
  NewtonSchulz(ProgramBuilder& builder, const Matrix& shape)
      : builder_(builder),
        side_(std::min(shape.rows, shape.cols)),
        squares_(scratch(builder, {})),
        gram_(scratch(builder, {side_, side_, shape.dtype})),
        product_(scratch(builder, {shape.rows, shape.cols})) {}

  // The Gram matrix is taken along the longer side, so that it is the smaller of the two. It is symmetric.
  void emit(const Array& matrix, const Array& x) {
    const DType dtype = matrix.shape.dtype;
    builder_.rows("sum_of_squares", {matrix}, {squares_},
                  [](RowBuilder& b) { b.reduce_all(b.input(0) * b.input(0), Reduction::kSum); });
    builder_.rows("normalize", {matrix, squares_}, {x}, [&](RowBuilder& b) {
      b.store(b.input(0) / max(round_to(dtype, sqrt(b.input(1))), kLeastNorm), dtype);
    });
    const bool is_tall = x.shape.rows > x.shape.cols;
    const Array square{product_.elements(0, side_ * side_).region, {side_, side_}};
    for (int i = 0; i < kIterations; ++i) {
      multiply(builder_, x, is_tall, x, !is_tall, gram_);
      multiply(builder_, gram_, false, gram_, true, square);
      combine_into(builder_, gram_, kCubic, square, kQuintic);
      multiply(builder_, is_tall ? x : gram_, false, is_tall ? gram_ : x, false, product_);
      combine_into(builder_, x, kLinear, product_, 1);
    }
  }

 private:
  ProgramBuilder& builder_;
  int64_t side_;
  Array squares_;
  Array gram_;
  Array product_;
};

}  // namespace

MatrixGroup::MatrixGroup(const Matrix& shard, const Parameter& like, Channel channel, int64_t waiting,
                         CopyCoordinates place, ProgramBuilder& builder)
    : builder_(builder),
      shard_rows_(shard.rows),
      placement_(like.placement),
      channel_(channel),
      expert_rows_(like.is_experts() ? like.rows_each() : 0),
      experts_(like.is_experts() ? like.stacked / builder.catalog().ranks(Channel::kExpert) : 1) {
  const Catalog& catalog = builder.catalog();
  parts_ = placement_ == Placement::kReplicate ? 1 : catalog.ranks(Channel::kTensor);
  tensor_copies_ = like.is_experts() ? 1 : catalog.ranks(Channel::kTensor) / parts_;
  copy_ = place.replica * tensor_copies_ + place.tensor % tensor_copies_;
  copies_ = catalog.ranks(Channel::kReplica) * tensor_copies_;
  batch_size_ = parts_ * catalog.ranks(channel);
  size_ = std::min(waiting, copies_ * batch_size_);
  shards_ = scratch(builder, {round_up(size_, batch_size_) * shard.rows, shard.cols, shard.dtype});
}

void MatrixGroup::orthogonalize() {
  builder_.zero(shards_.rows(size_ * shard_rows_, shards_.shape.rows - size_ * shard_rows_));
  const int64_t batches = ceil_div(size_, batch_size_);
  const int64_t batch_rows = batch_size_ * shard_rows_;
  // A copy with no batch of its own keeps in step with the others, and drops its result.
  const Array batch = shards_.rows(std::min(copy_, batches - 1) * batch_rows, batch_rows);

  const Array whole = transpose_parts(all_to_all(Channel::kTensor, all_to_all(channel_, batch, parts_), 1));
  const Array done = transpose_parts(iterate(whole));
  const Array result = all_to_all(channel_, all_to_all(Channel::kTensor, done, 1), parts_);
  if (copies_ == 1) {
    shards_ = result;
    return;
  }
  // A sum with zeros is exact, and unlike an all-gather needs no room for copies that have no batch.
  builder_.zero(shards_);
  if (copy_ < batches) builder_.convert(result, batch);
  builder_.all_reduce(Channel::kReplica, {shards_}, Reduction::kSum);
  if (tensor_copies_ > 1) builder_.all_reduce(Channel::kTensor, {shards_}, Reduction::kSum);
}

Array MatrixGroup::iterate(const Array& whole) {
  const int64_t rows = expert_rows_ > 0 ? expert_rows_ : whole.shape.rows;
  const Array done = scratch(builder_, whole.shape);
  NewtonSchulz iteration(builder_, {rows, whole.shape.cols, whole.shape.dtype});
  for (int64_t i = 0; i < experts_; ++i)
    iteration.emit(whole.rows(i * rows, rows), done.rows(i * rows, rows));
  builder_.zero(done.rows(experts_ * rows, whole.shape.rows - experts_ * rows));
  return done;
}

Array MatrixGroup::all_to_all(Channel channel, const Array& from, int64_t segments) {
  const int64_t ranks = channel == Channel::kTensor ? parts_ : builder_.catalog().ranks(channel);
  if (ranks == 1) return from;
  const Array to = scratch(builder_, from.shape);
  const int64_t count = from.shape.elements() / segments;
  std::vector<Region> arguments;
  for (const Array& array : {from, to}) {
    for (int64_t i = 0; i < segments; ++i) arguments.push_back(array.elements(i * count, count).region);
  }
  builder_.collective(
      channel, {CollectiveKind::kAllToAll, std::vector(segments, Segment{count / ranks, from.shape.dtype})},
      arguments);
  return to;
}

// Blocks of columns arrive one below the other. Transposed one by one, they are the transposed matrix.
Array MatrixGroup::transpose_parts(const Array& from) {
  if (placement_ != Placement::kShardCols || parts_ == 1) return from;
  const int64_t rows = from.shape.rows / parts_;
  const int64_t cols = from.shape.cols;
  const Array to = scratch(builder_, {parts_ * cols, rows, from.shape.dtype});
  for (int64_t part = 0; part < parts_; ++part)
    builder_.transpose(from.rows(part * rows, rows), to.rows(part * cols, cols));
  return to;
}

}  // namespace titan
