// The options that follow from a job's data, its pretrained model or its adapter (docs/fine-tuning.md).
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/models/model_args.h"

namespace titan {

// The training data, and the held-out data if validation is on.
struct JobData {
  std::vector<Dataset> corpora;
  std::vector<ValidationSet> held_out;
};

// Also notes in `config.workload` where there are examples.
JobData find_job_data(JobConfig& config);

// Whether it starts from weights, and has examples, epochs, adapters or frozen modules. Call find_job_data()
// first.
bool is_fine_tuning(const JobConfig& config);

// Takes the settings of lora.adapter_path, and gives a fine-tuning job its defaults. Refuses names of modules
// that the model lacks. `saved` is the config of the run that the job goes on with.
void settle_options(JobConfig& config, const ModelArgs& args, const std::optional<JobConfig>& saved = {});

// Both, for a job that is only planned or inspected, whose data need not be here.
JobConfig with_settled_options(JobConfig config, const ModelArgs& args);

// Gives the warm-up its share of the steps, once those are known.
void settle_warmup(JobConfig& config, const std::optional<JobConfig>& saved);

}  // namespace titan
