// The table of operations on which a device is compared with a reference, or with another device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/doctor/run_kernel.h"

namespace titan {

struct OperationCase {
  std::string
      name;  // a unique identifier that starts with the kind: matmul, attention, gather, scatter, zero, row
  KernelSpec spec;
};

// Small cases of every kind of spec. Within a case the sizes differ, so that a mixed-up stride shows.
std::vector<OperationCase> operation_cases();

// Valid random arguments. Outputs are poisoned, unless the spec adds to them. Attention's backward gets
// poison for `out` and `stats`, which run_operation supplies.
KernelArguments random_arguments(const KernelSpec& spec, uint32_t seed);

// As run_kernel, but hides that attention's `stats` are the backend's own: a forward returns `out` alone, and
// a backward first runs its forward on the same device.
std::vector<HostMatrix> run_operation(Device& device, const KernelSpec& spec, KernelArguments arguments,
                                      const RunOptions& options = {});

}  // namespace titan
