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

// Valid random arguments. Outputs are poisoned, unless the spec adds to them. So are the `out` and `stats`
// that attention's backward reads.
KernelArguments random_arguments(const KernelSpec& spec, uint32_t seed);

// For attention's backward, gets `out` and `stats` by running the forward. Does nothing for other specs.
void supply_saved_values(Device& device, const KernelSpec& spec, KernelArguments& arguments,
                         const RunOptions& options = {});

// As run_kernel, but hides that attention's `stats` are the backend's own: a forward returns `out` alone, and
// a backward is supplied with its saved values.
std::vector<HostMatrix> run_operation(Device& device, const KernelSpec& spec, KernelArguments arguments,
                                      const RunOptions& options = {});

}  // namespace titan
