#include "torchtitan_cpp/train/batch_buffer.h"

namespace titan {

int64_t max_documents_of(const JobConfig::Training& training, int64_t seq_len) {
  if (!training.document_masking) return 0;
  // The shortest document is a BOS and an EOS, and a sequence may begin and end inside one.
  return training.max_documents_per_sequence > 0 ? training.max_documents_per_sequence : seq_len / 2 + 1;
}

Microbatch microbatch_of(const JobConfig::Training& training, int64_t sequences, int64_t seq_len) {
  return {.sequences = sequences,
          .seq_len = seq_len,
          .dtype = training.mixed_precision_param == "bfloat16" ? DType::kBFloat16 : DType::kFloat32,
          .max_documents = max_documents_of(training, seq_len)};
}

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

void BatchBuffer::arrange(std::span<const int32_t> samples, DocumentMarks marks, std::byte* host) const {
  const Microbatch& sizes = model_.microbatch;
  const int64_t tokens = sizes.sequences * (sizes.seq_len + 1);
  for (int64_t microbatch = 0; microbatch * tokens < std::ssize(samples); ++microbatch)
    arrange(batch_of(samples.subspan(microbatch * tokens, tokens), sizes, marks), microbatch, host);
}

void BatchBuffer::arrange(const Batch& batch, int64_t microbatch, std::byte* host) const {
  for (const auto& [name, array] : inputs_) {
    auto* rows =
        reinterpret_cast<int32_t*>(host + (array.rows(microbatch, 1).region.offset - region_.offset));
    layout_.fill(model_.inputs.at(name), batch, std::span(rows, array.shape.cols));
  }
}

}  // namespace titan
