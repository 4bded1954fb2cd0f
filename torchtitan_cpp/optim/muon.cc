#include "torchtitan_cpp/optim/muon.h"

#include <algorithm>
#include <cmath>

namespace titan {
namespace {

constexpr double kAdamUpdateSize = 0.2;  // the usual root mean square

}  // namespace

Muon::Muon(const JobConfig& config, const UpdateInputs& inputs, const std::vector<OptimizedShard>& shards,
           CopyCoordinates place)
    : momentum_(config.optimizer.momentum),
      dtype_(dtype_named(config.training.mixed_precision_param)),
      inputs_(inputs),
      place_(place) {
  for (const OptimizedShard& shard : shards) {
    if (applies_to(shard.parameter)) ++queue_of(shard).total;
  }
}

Muon::Queue& Muon::queue_of(const OptimizedShard& shard) {
  return queues_[{shard.weight.shape.rows, shard.weight.shape.cols, shard.parameter.placement,
                  shard.parameter.is_experts() ? shard.parameter.rows_each() : 0}];
}

void Muon::emit(const OptimizedShard& shard, const Array& gradient, ProgramBuilder& builder) {
  Queue& queue = queue_of(shard);
  const Matrix shape{shard.weight.shape.rows, shard.weight.shape.cols, dtype_};
  MatrixGroup& group = queue.group ? *queue.group
                                   : queue.group.emplace(shape, shard.parameter, shard.reduce,
                                                         queue.total - queue.done, place_, builder);
  const Array& buffer = shard.slots.at(0);
  UpdateKernel k(inputs_, shard, {gradient, buffer});
  const Expr g = k.clipped(gradient);
  const Expr mean = k[buffer] + (g - k[buffer]) * static_cast<float>(1 - momentum_);
  k.update(buffer, mean);
  k.write(group.shard(std::ssize(queue.members)), g + (mean - g) * static_cast<float>(momentum_));
  k.emit("muon_momentum", builder);
  queue.members.push_back(&shard);
  if (std::ssize(queue.members) < group.size()) return;

  group.orthogonalize();
  for (int64_t i = 0; i < group.size(); ++i) emit_weight(*queue.members[i], group.shard(i), builder);
  queue.done = (queue.done + group.size()) % queue.total;
  queue.members.clear();
  queue.group.reset();
}

void Muon::emit_weight(const OptimizedShard& shard, const Array& direction, ProgramBuilder& builder) const {
  const auto longer_side = static_cast<double>(std::max(shard.parameter.rows_each(), shard.parameter.cols));
  UpdateKernel k(inputs_, shard, {shard.weight, direction});
  const Expr rate = k[StepScalar::kRate] * static_cast<float>(kAdamUpdateSize * std::sqrt(longer_side));
  k.update_weight(k[shard.weight] * k[StepScalar::kDecayFactor] - rate * k[direction]);
  k.emit("muon", builder);
}

}  // namespace titan
