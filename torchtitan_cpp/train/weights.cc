#include "torchtitan_cpp/train/weights.h"

#include <algorithm>
#include <thread>

#include "torchtitan_cpp/base/in_parallel.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/checkpoint/peft.h"

namespace titan {
namespace {

constexpr int64_t kElementsAtOnce = int64_t{1} << 21;

void fill_in_parallel(const WeightSource& source, const Parameter& parameter, const Block& block, float* out,
                      int64_t stride, int threads) {
  const int64_t share = ceil_div(block.rows, threads);
  const auto fill = [&](size_t index) {
    const int64_t row = static_cast<int64_t>(index) * share;
    Block part = block;
    part.first_row += row;
    part.rows = std::min(share, block.rows - row);
    source(parameter, part, out + row * stride, stride);
  };
  if (block.rows > 0) in_parallel(ceil_div(block.rows, share), fill, threads);
}

}  // namespace

WeightSource random_weights(int64_t seed) {
  return [seed](const Parameter& parameter, const Block& block, float* out, int64_t stride) {
    for (int64_t row = 0; row < block.rows; ++row) {
      initialize(parameter.initializer, seed, parameter.name,
                 (block.first_row + row) * parameter.cols + block.first_col,
                 std::span(out + row * stride, block.cols));
    }
  };
}

WeightSource starting_weights(const JobConfig& config, const ModelArgs& args, const std::string& folder) {
  const WeightSource fresh = random_weights(config.debug.seed);
  const std::optional<Lora> lora = lora_of(config.lora);
  const std::string& peft_folder = config.lora.adapter_path;
  return [model = folder.empty() ? fresh : saved_weights(folder, args, config.checkpoint.base_path),
          adapters = lora && !peft_folder.empty() ? peft_weights(peft_folder, args, *lora) : fresh](
             const Parameter& parameter, const Block& block, float* out, int64_t stride) {
    (parameter.kind == ParameterKind::kAdapter ? adapters : model)(parameter, block, out, stride);
  };
}

void write_weights(Executor& executor, const std::vector<ParameterShard>& shards,
                   const std::vector<ShardArrays>& arrays, const WeightSource& source, int threads,
                   bool only_frozen) {
  std::vector<float> values;
  for (size_t i = 0; i < shards.size(); ++i) {
    const ParameterShard& shard = shards[i];
    if (only_frozen && !shard.parameter.frozen) continue;
    const int64_t rows_at_once = ceil_div(kElementsAtOnce, shard.cols);
    for (int64_t row = 0; row < shard.real_rows && shard.real_cols > 0; row += rows_at_once) {
      const Block block{shard.first_row + row, std::min(rows_at_once, shard.real_rows - row), shard.first_col,
                        shard.real_cols};
      values.assign(block.rows * shard.cols, 0);
      fill_in_parallel(source, shard.parameter, block, values.data(), shard.cols, threads);
      const Array part = arrays[i].master.elements(row * shard.cols, std::ssize(values));
      executor.write(part.region, narrow_in_place(part.shape.dtype, values));
    }
  }
}

void write_weights(Engine& engine, const WeightSource& source, int threads, bool only_frozen) {
  write_weights(engine.executor(), engine.plan().parallel().shards, engine.plan().shards(), source, threads,
                only_frozen);
}

int loading_threads(const ProcessGroup& world) {
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()) / world.local_size());
}

}  // namespace titan
