// How long a run is, when its data decides that.
#pragma once

#include <cstdint>

#include "torchtitan_cpp/train/find_start.h"
#include "torchtitan_cpp/train/fine_tuning.h"
#include "torchtitan_cpp/train/job_model.h"

namespace titan {

// survey_corpus(), on all ranks at once. A stop signal ends it with Stopped. Collective.
int64_t survey_together(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                        std::string_view length_option, ProcessGroup& world);

// Surveys the examples, so that their faults show before the first step, and with training.epochs all the
// training data. Returns the samples of the whole run, or INT64_MAX without epochs. Collective.
int64_t survey_data(const JobConfig& config, const JobModel& model, const JobData& data, ProcessGroup& world);

// The step that takes the last of those samples.
int64_t last_step_for(int64_t samples, int64_t global_batch, const Start& start);

}  // namespace titan
