#include "torchtitan_cpp/train/job_graphs.h"

#include <algorithm>

#include "parallelisms/pipeline_llama.h"
#include "torchtitan_cpp/models/lora.h"
#include "torchtitan_cpp/models/module_names.h"

namespace titan {
namespace {

Microbatch microbatch_of(const JobConfig::Training& training, int64_t sequences, int64_t seq_len,
                         bool has_examples, int64_t groups) {
  return {.sequences = sequences,
          .seq_len = seq_len,
          .dtype = dtype_named(training.mixed_precision_param),
          .max_documents = max_documents_of(training, seq_len, has_examples),
          .groups = groups};
}

Model tuned(Model model, const JobConfig& config) {
  if (const std::optional<Lora> lora = lora_of(config.lora)) apply_lora(model, *lora);
  freeze_modules(model, config.training.frozen_modules);
  return model;
}

}  // namespace

int64_t max_documents_of(const JobConfig::Training& training, int64_t seq_len, bool has_examples) {
  if (!training.document_masking && !(has_examples && training.packing)) return 0;
  // The shortest document is a BOS and an EOS, and a sequence may begin and end inside one.
  return training.max_documents_per_sequence > 0 ? training.max_documents_per_sequence : seq_len / 2 + 1;
}

Model build_training_model(const ModelArgs& args, const JobConfig& config, int stages) {
  refuse_overlong_sequences(config, args);
  if (!config.workload.trains) return build_validation_model(args, config, stages);
  const JobConfig::Training& training = config.training;
  const int64_t sequences = training.batch_size / count_microbatches(config, stages);
  const int64_t corpora = std::max<int64_t>(1, std::ssize(training.dataset_mixture));
  return tuned(build_model(args, microbatch_of(training, sequences, training.seq_len,
                                               config.workload.trains_on_examples, corpora)),
               config);
}

Model build_validation_model(const ModelArgs& args, const JobConfig& config, int stages) {
  const int64_t sequences =
      config.validation.local_batch_size / count_validation_microbatches(config, stages);
  const Microbatch sizes =
      microbatch_of(config.training, sequences, config.validation.seq_len,
                    config.workload.validates_on_examples, config.workload.validation_groups);
  return tuned(build_model(args, sizes, HeadOutput::kForwardLoss), config);
}

Model build_tuned_model(const ModelArgs& args, const JobConfig& config) {
  return tuned(build_model(args, {}), config);
}

}  // namespace titan
