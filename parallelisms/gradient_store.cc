#include "parallelisms/gradient_store.h"

#include <utility>

namespace titan {

GradientStore::GradientStore(const std::vector<ShardArrays>& shards, bool starts_step,
                             const GradientSink& sink, Offloader& offloader, ProgramBuilder& builder)
    : shards_(shards),
      starts_step_(starts_step),
      sink_(sink),
      offloader_(offloader),
      builder_(builder),
      places_(shards.size()) {}

Array GradientStore::staged(int shard) {
  const Array& gradient = shards_[shard].gradient;
  if (!gradient.region.on_host) return gradient;
  Place& place = places_[shard];
  if (place.staged) return *place.staged;
  return place.staged.emplace(Array{place.stored
                                        ? offloader_.fetch(gradient.region, MemoryKind::kGradients)
                                        : builder_.temporary(gradient.region.bytes, MemoryKind::kGradients),
                                    gradient.shape});
}

GradientStore::Sum GradientStore::open(int shard) {
  Place& place = places_[shard];
  if (place.sum) return {*place.sum, true};
  has_new_pass_ = true;
  const Matrix shape{shards_[shard].master.shape.rows, shards_[shard].master.shape.cols};
  if (shards_[shard].gradient.region.bytes != shape.bytes())
    return {place.sum.emplace(builder_.temporary(shape, MemoryKind::kGradients)), false};
  const Array sum = place.sum.emplace(staged(shard));
  return {sum, std::exchange(place.stored, false)};
}

Array GradientStore::total(int shard) {
  const auto [sum, started] = open(shard);
  if (!places_[shard].stored) return sum;
  if (started) {
    builder_.add_into(sum, staged(shard));
  } else {
    builder_.convert(staged(shard), sum);
  }
  places_[shard].stored = false;
  return sum;
}

void GradientStore::count_pass(const Array& passes) {
  if (!std::exchange(has_new_pass_, false)) return;
  if (std::exchange(starts_step_, false)) return builder_.zero(passes);
  builder_.rows("count_pass", {passes}, {passes},
                [](RowBuilder& b) { b.store(b.input(0) + 1, DType::kFloat32); });
}

// Rounding a running sum to nearest would lose the late terms of a long accumulation. Partial sums differ
// from layout to layout anyway, so the noise is simply a hash of the sum and of the pass.
void GradientStore::store(int shard) {
  Place& place = places_[shard];
  if (!place.sum) return;
  const Array sum = *place.sum;
  const Array gradient = staged(shard);
  const Array& passes = shards_[shard].passes;
  if (gradient != sum) count_pass(passes);
  if (place.stored) {
    builder_.rows("accumulate_gradient", {gradient, sum, passes}, {gradient}, [](RowBuilder& b) {
      const Expr total = b.input(0) + b.input(1);
      b.store(round_stochastically(total, hash(hash(b.input(2), 0), total)), b.dtype(0));
    });
  } else if (gradient != sum) {
    builder_.convert(sum, gradient);
  }
  if (gradient != shards_[shard].gradient)
    offloader_.put_back(gradient.region, shards_[shard].gradient.region);
  place.sum.reset();
  place.stored = true;
}

void GradientStore::close(int shard) {
  if (shards_[shard].gradient.region.bytes == 0) return;
  store(shard);
  places_[shard].staged.reset();
}

void GradientStore::finish(int shard) {
  if (!sink_.uses_up) store(shard);
  sink_.take(shard, sink_.uses_up ? total(shard) : staged(shard));
  places_[shard] = {};
}

}  // namespace titan
