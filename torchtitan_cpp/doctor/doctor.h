// The checks of `titan doctor`.
#pragma once

#include "torchtitan_cpp/backends/loader/nccl_log.h"
#include "torchtitan_cpp/doctor/check_collectives.h"
#include "torchtitan_cpp/doctor/findings.h"
#include "torchtitan_cpp/doctor/operation_cases.h"

namespace titan {

// cuDNN has no float32 attention, so the warning about the slow path would appear on every sound GPU.
class ExpectedWarningsHidden : public Handle {
 public:
  explicit ExpectedWarningsHidden(const KernelSpec& spec);
  ~ExpectedWarningsHidden() override;
};

// The operation table without most shapes of attention, for each of which cuDNN would compile a kernel.
std::vector<OperationCase> quick_operation_cases();

// Each of these adds a section to the report, and is collective.

// The libraries' versions, and the ranks' hosts and devices.
void report_setup(const Device& device, ProcessGroup& world, Findings& findings);

void report_operations(Device& device, ProcessGroup& world, std::vector<OperationCase> cases,
                       const CompileOptions& compile, Findings& findings);

void report_collectives(Connection& connection, Findings& findings);

// Adds to the section on collectives, whose connections it describes.
void report_transports(const NcclLog& log, ProcessGroup& world, Findings& findings);

}  // namespace titan
