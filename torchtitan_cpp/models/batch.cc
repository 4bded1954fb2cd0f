#include "torchtitan_cpp/models/batch.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {

Batch batch_of(Samples samples, const Microbatch& microbatch) {
  Batch batch;
  for (int64_t sequence = 0; sequence < microbatch.sequences; ++sequence) {
    const auto [tokens, groups] = samples.part(sequence * (microbatch.seq_len + 1), microbatch.seq_len + 1);
    int32_t first_key = 0;
    int64_t later_documents = 0;
    for (int32_t at = 0; at < microbatch.seq_len; ++at) {
      if (microbatch.max_documents > 0 && at > 0 && begins_document(tokens[at])) {
        first_key = at;
        check(++later_documents < microbatch.max_documents,
              "the loader let more documents pass than training.max_documents_per_sequence");
      }
      batch.tokens.push_back(id_of(tokens[at]));
      batch.labels.push_back(is_counted(tokens[at + 1]) ? id_of(tokens[at + 1]) : kPadding);
      batch.first_keys.push_back(first_key);
      batch.positions.push_back(tokens[at] == kPadding ? kPadding : at - first_key);
      batch.sequences.push_back(tokens[at] == kPadding ? kPadding : static_cast<int32_t>(sequence));
      if (!groups.empty()) batch.groups.push_back(groups[at + 1]);
    }
  }
  return batch;
}

}  // namespace titan
