#include "torchtitan_cpp/train/batch_buffer.h"

namespace titan {

BatchBuffer::BatchBuffer(const std::string& name, const Model& model, const TokenLayout& layout,
                         int64_t microbatches, StateLayout& state)
    : model_(model), layout_(layout) {
  int64_t count = 0;
  for (const auto& [key, input] : model.inputs) count += microbatches * layout.rows(input);
  const Array all = state.add(name, {1, count, DType::kInt32});
  region_ = all.region;
  int64_t first = 0;
  for (const auto& [key, input] : model.inputs) {
    const Matrix shape{microbatches, layout.rows(input), DType::kInt32};
    inputs_[key] = {all.elements(first, shape.elements()).region, shape};
    first += shape.elements();
  }
}

Region BatchBuffer::input(const std::string& name, int microbatch) const {
  return inputs_.at(name).rows(microbatch, 1).region;
}

void BatchBuffer::arrange(Samples samples, std::byte* host) const {
  const Microbatch& sizes = model_.microbatch;
  const int64_t tokens = sizes.sequences * (sizes.seq_len + 1);
  for (int64_t microbatch = 0; microbatch * tokens < std::ssize(samples.tokens); ++microbatch)
    arrange(batch_of(samples.part(microbatch * tokens, tokens), sizes), microbatch, host);
}

void BatchBuffer::arrange(const Batch& batch, int64_t microbatch, std::byte* host) const {
  for (const auto& [name, array] : inputs_) {
    auto* rows =
        reinterpret_cast<int32_t*>(host + (array.rows(microbatch, 1).region.offset - region_.offset));
    layout_.fill(model_.inputs.at(name), batch, std::span(rows, array.shape.cols));
  }
}

}  // namespace titan
