// run.json: what a reader of a run's metrics needs to know about the job.
#pragma once

#include "torchtitan_cpp/checkpoint/index.h"
#include "torchtitan_cpp/train/engine.h"

namespace titan {

// Replaces that of an earlier launch. Collective.
void write_run_record(Engine& engine, const DeviceInfo& device, const Progress& progress,
                      ProcessGroup& world);

}  // namespace titan
