#pragma once

#include "torchtitan_cpp/device/communicator.h"
#include "torchtitan_cpp/runtime/verifier.h"
#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

// A rank's calls over start-up and two steps, with one of each kind of round, and validation.
Trace trace_of(const JobPlan& plan);

// Runs the verifier on all ranks' programs; a fault is a SharedFailure. Collective.
void verify_job(const JobPlan& plan, ProcessGroup& world);

}  // namespace titan
