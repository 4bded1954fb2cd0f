#include "torchtitan_cpp/train/saved_state.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/runtime/executor.h"

namespace titan {
namespace {

constexpr int64_t kSavedAtOnce = int64_t{1} << 20;

std::vector<std::string> tensors_of(const JobPlan& plan, const Parameter& parameter, StateParts parts) {
  if (parameter.frozen) return {};
  std::vector<std::string> names = {parameter.name};
  if (parts.optimizer) std::ranges::move(plan.optimizer().slots_of(parameter), std::back_inserter(names));
  return names;
}

Block block_of(const ParameterShard& shard) {
  return {shard.first_row, shard.real_rows, shard.first_col, shard.real_cols};
}

bool is_empty(const ParameterShard& shard) { return shard.real_rows == 0 || shard.real_cols == 0; }

// Replicas take turns, so that they share the work.
bool is_saved_here(const JobPlan& plan, const ParameterShard& shard) {
  return !is_empty(shard) && !shard.is_copy &&
         shard.index % plan.dims().dp_replicate == plan.mesh().rank_in(Channel::kReplica);
}

const Array* float8_history(const JobPlan& plan, StateParts parts) {
  const auto found = plan.state().arrays().find(Float8Scales::kHistory);
  return parts.float8_history && found != plan.state().arrays().end() ? &found->second : nullptr;
}

std::vector<StatePiece> pieces_of(const JobPlan& plan, StateParts parts, bool with_copies) {
  std::vector<StatePiece> pieces;
  for (const ParameterShard& shard : plan.parallel().shards) {
    if (with_copies ? is_empty(shard) : !is_saved_here(plan, shard)) continue;
    for (const std::string& name : tensors_of(plan, shard.parameter, parts)) {
      const Array rows = plan.state().at(name).elements(0, shard.real_rows * shard.cols);
      pieces.push_back(
          {name, block_of(shard), shard.parameter.is_vector(), rows.region, shard.cols, rows.shape.dtype});
    }
  }
  const Array* history = float8_history(plan, parts);
  if (history != nullptr && (with_copies || plan.mesh().rank_in(Channel::kWorld) == 0)) {
    const Matrix& shape = history->shape;
    pieces.push_back(
        {Float8Scales::kHistory, {0, shape.rows, 0, shape.cols}, false, history->region, shape.cols});
  }
  return pieces;
}

Region rows_of(const StatePiece& piece, int64_t first, int64_t rows) {
  const int64_t row_bytes = piece.stride * size_of(piece.dtype);
  return piece.region.part(first * row_bytes, rows * row_bytes);
}

std::vector<int64_t> shape_of(int64_t rows, int64_t cols, bool is_vector) {
  return is_vector ? std::vector{rows} : std::vector{rows, cols};
}

void copy_without_padding(const StatePiece& piece, const std::byte* from, int64_t rows, float* out) {
  for (int64_t row = 0; row < rows; ++row) {
    widen(piece.dtype, from + (row * piece.stride * size_of(piece.dtype)),
          std::span(out + (row * piece.block.cols), piece.block.cols));
  }
}

OutputTensor output_of(const StatePiece& piece, std::function<void(int64_t, int64_t, float*)> read) {
  return {piece.name, shape_of(piece.block.rows, piece.block.cols, piece.is_vector), std::move(read),
          std::string(long_name_of(piece.dtype))};
}

}  // namespace

std::vector<StatePiece> pieces_held(const JobPlan& plan, StateParts parts) {
  return pieces_of(plan, parts, true);
}

std::vector<StatePiece> pieces_to_save(const JobPlan& plan, StateParts parts) {
  return pieces_of(plan, parts, false);
}

std::vector<std::string> float8_sites(const JobPlan& plan) {
  std::vector<std::string> sites;
  if (float8_history(plan, {}) == nullptr) return sites;
  for (const std::string& module : plan.float8().linears()) {
    for (const Float8Operand operand : kFloat8Operands) {
      sites.push_back(plan.float8().recipe().is_delayed(operand) ? scale_site(module, operand) : "");
    }
  }
  return sites;
}

std::vector<BlockToSave> blocks_to_save(const JobPlan& plan) {
  std::vector<BlockToSave> blocks;
  for (const ParameterShard& shard : plan.parallel().shards) {
    if (is_saved_here(plan, shard)) blocks.push_back({shard.index, block_of(shard)});
  }
  return blocks;
}

void add_tensors(CheckpointIndex& index, const JobPlan& plan,
                 const std::vector<std::vector<BlockToSave>>& by_rank, StateParts parts) {
  const std::vector<Parameter>& parameters = plan.model().parameters;
  std::vector<std::vector<StoredBlock>> blocks(parameters.size());
  index.shards = std::ssize(by_rank);
  for (int64_t rank = 0; rank < index.shards; ++rank) {
    for (const auto& [parameter, block] : by_rank[rank]) {
      blocks.at(parameter).push_back({rank, block});
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    for (const std::string& name : tensors_of(plan, parameter, parts)) {
      index.add_tensor(name, shape_of(parameter.rows, parameter.cols, parameter.is_vector()), blocks[i]);
    }
  }
  if (const Array* history = float8_history(plan, parts)) {
    const Matrix& shape = history->shape;
    index.add_tensor(Float8Scales::kHistory, {shape.rows, shape.cols}, {{0, {0, shape.rows, 0, shape.cols}}});
    index.float8_sites = float8_sites(plan);
  }
}

std::vector<OutputTensor> stream_from_device(const std::vector<StatePiece>& pieces, Executor& executor) {
  const auto buffer = std::make_shared<std::vector<std::byte>>();
  std::vector<OutputTensor> tensors;
  tensors.reserve(pieces.size());
  for (const StatePiece& piece : pieces) {
    tensors.push_back(output_of(piece, [piece, buffer, &executor](int64_t first, int64_t rows, float* out) {
      const Region region = rows_of(piece, first, rows);
      buffer->resize(region.bytes);
      executor.read(region, *buffer);
      copy_without_padding(piece, buffer->data(), rows, out);
    }));
  }
  return tensors;
}

void load_pieces(Checkpoint& checkpoint, const std::vector<StatePiece>& pieces, Executor& executor) {
  std::vector<float> values;
  for (const StatePiece& piece : pieces) {
    const int64_t rows_at_once = ceil_div(kSavedAtOnce, piece.stride);
    for (int64_t row = 0; row < piece.block.rows; row += rows_at_once) {
      Block part = piece.block;
      part.first_row += row;
      part.rows = std::min(rows_at_once, piece.block.rows - row);
      values.assign(part.rows * piece.stride, 0);
      checkpoint.read(piece.name, part, values.data(), piece.stride);
      executor.write(rows_of(piece, row, part.rows), narrow_in_place(piece.dtype, values));
    }
  }
}

Snapshot::Snapshot(std::vector<StatePiece> pieces, Device& device) : pieces_(std::move(pieces)) {
  for (const StatePiece& piece : pieces_) bytes_ += piece.region.bytes;
  memory_ = device.allocate_host(std::max<int64_t>(bytes_, 1));
  std::memset(memory_->data(), 0, bytes_);  // or the first save would wait for the pages
}

std::vector<OutputTensor> Snapshot::take(Executor& executor) {
  std::vector<OutputTensor> tensors;
  std::byte* copy = memory_->data();
  for (const StatePiece& piece : pieces_) {
    executor.copy_out(piece.region, copy);
    tensors.push_back(output_of(piece, [&piece, copy](int64_t first, int64_t rows, float* out) {
      copy_without_padding(piece, copy + (first * piece.stride * size_of(piece.dtype)), rows, out);
    }));
    copy += piece.region.bytes;
  }
  executor.stream().synchronize();
  return tensors;
}

}  // namespace titan
