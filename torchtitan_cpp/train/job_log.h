// What a job says about itself before its first step.
#pragma once

#include "torchtitan_cpp/train/engine.h"

namespace titan {

// The model, the mesh, the batch and what each technique did.
void log_plan(const JobPlan& plan, const DeviceInfo& device);

// What the compiler did, and the memory that was allocated.
void log_engine(Engine& engine, const DeviceInfo& device);

// Writes the finished graphs and programs to programs/ under the dump folder.
void dump_programs(const JobPlan& plan);

// Writes job.save_config_file.
void save_config(const JobConfig& config);

}  // namespace titan
