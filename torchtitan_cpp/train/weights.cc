#include "torchtitan_cpp/train/weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <future>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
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
  const auto weights = std::make_shared<const HfWeights>(folder, model.args.head_dim);
  for (const std::string& name : weights->names()) {
    if (std::ranges::count(model.parameters, name, &Parameter::name) > 0) continue;
    refuse(
        "{} holds {}, which the job's model lacks; model.config_path should name that folder's config.json",
        folder, name);
  }
  for (const Parameter& parameter : model.parameters) {
    const std::vector<int64_t> stored = weights->shape(parameter.name);
    const auto wanted =
        parameter.is_vector ? std::vector{parameter.rows} : std::vector{parameter.rows, parameter.cols};
    if (stored == wanted) continue;
    refuse(
        "{} has {} with the shape {}, but the job's model needs {}; model.config_path should name that "
        "folder's config.json",
        folder, parameter.name, stored, wanted);
  }
  return [weights](const Parameter& parameter, const WeightBlock& block, float* out) {
    weights->read(parameter.name, block.first_row, block.rows, block.first_col, block.cols, out,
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
