// Where a job's step spends its time, without a profiler: each distinct kernel of the plan is timed on its
// own, and counted as often as a step launches it. Communication and the gaps between launches are left out.
#pragma once

#include <string>
#include <vector>

#include "torchtitan_cpp/doctor/findings.h"
#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

struct KernelTime {
  std::string kind;  // "matmul", "attention" and so on
  std::string name;
  int64_t launches = 0;  // these three are for a whole step
  double flops = 0;
  double seconds = 0;
};

// Slowest first. Needs memory for one kernel's arguments only.
std::vector<KernelTime> time_kernels(const JobPlan& plan, Device& device, const CompileOptions& compile);

// The sums by kind, then the slowest kernels.
void report_kernel_times(const std::vector<KernelTime>& times, Findings& findings);

}  // namespace titan
