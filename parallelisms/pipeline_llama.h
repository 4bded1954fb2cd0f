// Splits a model of any family into pipeline stages.
#pragma once

#include <string>
#include <vector>

#include "parallelisms/device_mesh.h"
#include "parallelisms/pipeline_schedule.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {

// Without pipeline parallelism: one stage, and one microbatch.
struct Pipeline {
  PipelineSchedule schedule;
  std::vector<int> stage_starts;      // the position of each stage's first unit, and last the number of units
  std::vector<StageCost> unit_costs;  // by position; a stage's actions take their sums
  std::vector<std::string> notes;     // for the log
};

// Why `degree` pipeline ranks cannot run this job; empty if they can. Cheap: it is asked of many layouts.
std::string find_pipeline_fault(const JobConfig& config, const ModelArgs& model, int degree);

// How many microbatches training.batch_size is cut into.
int count_microbatches(const JobConfig& config, int degree);

// The same for validation.local_batch_size: as few as possible, with no more sequences than training's.
int count_validation_microbatches(const JobConfig& config, int degree);

// Removes from the model the units of other ranks' stages. Its list of parameters stays whole. A model that
// does not train gets the stages of training, and validation's microbatches.
Pipeline pipeline_llama(Model& model, const DeviceMesh& mesh, const ParallelDims& parallel_dims,
                        const JobConfig& job_config);

}  // namespace titan
