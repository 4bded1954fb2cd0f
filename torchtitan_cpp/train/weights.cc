#include "torchtitan_cpp/train/weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <future>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/checkpoint/checkpoint.h"
#include "torchtitan_cpp/checkpoint/hf_weights.h"

namespace titan {
namespace {

constexpr int64_t kElementsAtOnce = int64_t{1} << 21;
constexpr const char* kEmbeddingWeight = "tok_embeddings.weight";
constexpr const char* kOutputWeight = "output.weight";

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

// Some folders store tied embeddings under both names.
void refuse_unless_tied(const HfWeights& weights, const std::string& folder, const WeightBlock& block,
                        const float* embeddings) {
  std::vector<float> output(block.rows * block.cols);
  weights.read(kOutputWeight, block.first_row, block.rows, block.first_col, block.cols, output.data(),
               block.cols);
  for (int64_t row = 0; row < block.rows; ++row) {
    if (std::ranges::equal(std::span(output).subspan(row * block.cols, block.cols),
                           std::span(embeddings + (row * block.stride), block.cols))) {
      continue;
    }
    refuse(
        "the job ties the embeddings to the output, but the two differ in {}; set tie_word_embeddings to "
        "false in its config.json",
        folder);
  }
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
  const auto has = [&](const char* name) { return std::ranges::count(weights->names(), name) > 0; };
  const bool has_tied_output = model.args.tie_embeddings && has(kOutputWeight);
  const bool stores_tie_twice = has_tied_output && has(kEmbeddingWeight) &&
                                weights->shape(kOutputWeight) == weights->shape(kEmbeddingWeight);
  const bool stores_only_output = has_tied_output && !has(kEmbeddingWeight);
  const auto stored_name = [stores_only_output](const Parameter& parameter) {
    return stores_only_output && parameter.name == kEmbeddingWeight ? kOutputWeight : parameter.name;
  };
  for (const std::string& name : weights->names()) {
    if (std::ranges::count(model.parameters, name, &Parameter::name) > 0) continue;
    if ((stores_tie_twice || stores_only_output) && name == kOutputWeight) continue;
    refuse(
        "{} holds {}, which the job's model lacks; model.config_path should name that folder's config.json",
        folder, name);
  }
  for (const Parameter& parameter : model.parameters) {
    const std::vector<int64_t> stored = weights->shape(stored_name(parameter));
    const auto wanted =
        parameter.is_vector ? std::vector{parameter.rows} : std::vector{parameter.rows, parameter.cols};
    if (stored == wanted) continue;
    refuse(
        "{} has {} with the shape {}, but the job's model needs {}; model.config_path should name that "
        "folder's config.json",
        folder, parameter.name, stored, wanted);
  }
  return [weights, folder, stores_tie_twice, stored_name](const Parameter& parameter,
                                                          const WeightBlock& block, float* out) {
    weights->read(stored_name(parameter), block.first_row, block.rows, block.first_col, block.cols, out,
                  block.stride);
    if (stores_tie_twice && parameter.name == kEmbeddingWeight)
      refuse_unless_tied(*weights, folder, block, out);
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
