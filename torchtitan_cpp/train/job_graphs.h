// The model as a job runs it: at its sizes, with its adapters, and with its frozen weights marked.
#pragma once

#include "torchtitan_cpp/models/model.h"

namespace titan {

// The documents that a sequence has room for; 0 where attention does not stop at their edges.
int64_t max_documents_of(const JobConfig::Training& training, int64_t seq_len, bool has_examples);

// For pipelines of `stages` ranks.
Model build_training_model(const ModelArgs& args, const JobConfig& config, int stages);
Model build_validation_model(const ModelArgs& args, const JobConfig& config, int stages);

// Of one token, for its parameters.
Model build_tuned_model(const ModelArgs& args, const JobConfig& config);

}  // namespace titan
