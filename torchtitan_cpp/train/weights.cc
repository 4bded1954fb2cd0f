#include "torchtitan_cpp/train/weights.h"

#include <algorithm>
#include <future>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/checkpoint/checkpoint.h"
#include "torchtitan_cpp/checkpoint/hf_weights.h"

namespace titan {
namespace {

constexpr int64_t kElementsAtOnce = int64_t{1} << 21;

void fill_in_parallel(const WeightSource& source, const Parameter& parameter, const WeightBlock& block,
                      float* out, int threads) {
  const int64_t share = ceil_div(block.rows, threads);
  std::vector<std::future<void>> parts;
  for (int64_t row = 0; row < block.rows; row += share) {
    WeightBlock part = block;
    part.first_row += row;
    part.rows = std::min(share, block.rows - row);
    parts.push_back(std::async(row == 0 ? std::launch::deferred : std::launch::async,
                               [&, part, row] { source(parameter, part, out + row * block.stride); }));
  }
  for (std::future<void>& part : parts) part.get();
}

}  // namespace

WeightSource random_weights(int64_t seed) {
  return [seed](const Parameter& parameter, const WeightBlock& block, float* out) {
    for (int64_t row = 0; row < block.rows; ++row) {
      initialize(parameter.initializer, seed, parameter.name,
                 (block.first_row + row) * parameter.cols + block.first_col,
                 std::span(out + row * block.stride, block.cols));
    }
  };
}

WeightSource hugging_face_weights(const std::string& folder, const Model& model) {
  return [weights = std::make_shared<const HfWeights>(folder, model)](const Parameter& parameter,
                                                                      const WeightBlock& block, float* out) {
    weights->read(parameter, {block.first_row, block.rows, block.first_col, block.cols}, out, block.stride);
  };
}

WeightSource saved_weights(const std::string& folder, const Model& model) {
  if (!is_checkpoint(folder)) return hugging_face_weights(folder, model);
  const auto checkpoint = std::make_shared<Checkpoint>(folder);
  checkpoint->verify();
  return [checkpoint](const Parameter& parameter, const WeightBlock& block, float* out) {
    checkpoint->read(parameter.name, {block.first_row, block.rows, block.first_col, block.cols}, out,
                     block.stride);
  };
}

void write_weights(Engine& engine, const WeightSource& source, int threads) {
  const JobPlan& plan = engine.plan();
  std::vector<float> values;
  for (size_t i = 0; i < plan.shards().size(); ++i) {
    const ParameterShard& shard = plan.parallel().shards[i];
    const int64_t rows_at_once = ceil_div(kElementsAtOnce, shard.cols);
    for (int64_t row = 0; row < shard.real_rows && shard.real_cols > 0; row += rows_at_once) {
      const WeightBlock block{shard.first_row + row, std::min(rows_at_once, shard.real_rows - row),
                              shard.first_col, shard.real_cols, shard.cols};
      values.assign(block.rows * shard.cols, 0);
      fill_in_parallel(source, shard.parameter, block, values.data(), threads);
      engine.executor().write(plan.shards()[i].master.elements(row * shard.cols, std::ssize(values)).region,
                              std::as_bytes(std::span(values)));
    }
  }
}

}  // namespace titan
