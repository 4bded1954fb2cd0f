// The model that a job trains: its shape, its tokenizer and its rules for text. What the starting weights or
// the run's checkpoint say is taken from them, and a conflict is refused.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/hub_models.h"
#include "torchtitan_cpp/checkpoint/saved_model.h"
#include "torchtitan_cpp/train/fine_tuning.h"

namespace titan {

struct ModelOrigin {
  std::optional<SavedModel> weights;
  std::optional<JobConfig> run;  // if the job goes on with a run: what that was saved with
};

struct JobModel {
  ModelArgs args;
  std::unique_ptr<Tokenizer> tokenizer;
  std::string tokenizer_path;
  bool has_default_tokenizer = false;  // bytes, only because nothing names another
  bool has_new_tokenizer = false;      // not the one that the weights were trained with
  TextRules rules;
  SourceFiles source_files;
  ChatTemplate chat_template;
  int64_t longest_seq_len = 0;  // that the starting weights have been trained on

  TokenOptions token_options(const JobConfig& config) const;
};

// `config` with folders for its hub ids, to which it downloads. `weights` is how much is needed of
// checkpoint.initial_load_path.
JobConfig locate_models(JobConfig config, std::optional<ModelPart> weights);

// Of checkpoint.initial_load_path, which is located.
ModelOrigin origin_of_new_run(const JobConfig& config);

// `config` is located. `option` names its tokenizer in messages.
JobModel resolve_job_model(const JobConfig& config, const ModelOrigin& origin,
                           std::string_view option = "model.tokenizer_path");

// Warns of what the model's config.json asks for in vain.
void log_unapplied_settings(const JobModel& model);

// For a run that begins: refuses pretrained weights with no data named, and data that needs a tokenizer that
// is not known.
void refuse_unsuitable_data(const JobConfig& config, const JobModel& model, const JobData& data);

}  // namespace titan
