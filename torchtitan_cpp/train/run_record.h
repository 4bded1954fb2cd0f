// run.json: what a reader of a run's metrics needs to know about the job.
#pragma once

#include "torchtitan_cpp/train/engine.h"

namespace titan {

// Replaces that of an earlier launch. Collective.
void write_run_record(Engine& engine, const DeviceInfo& device, int64_t first_step, ProcessGroup& world);

}  // namespace titan
