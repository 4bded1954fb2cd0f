#include "torchtitan_cpp/models/batch.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {

Batch batch_of(std::span<const int32_t> samples, const Microbatch& microbatch, DocumentMarks marks) {
  Batch batch;
  for (int64_t sequence = 0; sequence < microbatch.sequences; ++sequence) {
    const std::span<const int32_t> sample =
        samples.subspan(sequence * (microbatch.seq_len + 1), microbatch.seq_len + 1);
    batch.tokens.insert(batch.tokens.end(), sample.begin(), sample.end() - 1);
    batch.labels.insert(batch.labels.end(), sample.begin() + 1, sample.end());
    int32_t first_key = 0;
    int64_t later_documents = 0;
    for (int32_t at = 0; at < microbatch.seq_len; ++at) {
      if (microbatch.max_documents > 0 && at > 0 && marks.begins_document(sample[at - 1], sample[at])) {
        first_key = at;
        check(++later_documents < microbatch.max_documents,
              "the loader let more documents pass than training.max_documents_per_sequence");
      }
      batch.first_keys.push_back(first_key);
      batch.positions.push_back(sample[at] == kPadding ? kPadding : at - first_key);
    }
  }
  return batch;
}

}  // namespace titan
