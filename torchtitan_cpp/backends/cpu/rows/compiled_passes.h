// Runs passes as generated code, built by the host's compiler and cached on disk.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/backends/cpu/rows/row_driver.h"

namespace titan::cpu {

struct NamedPlan {
  std::string name;
  RowPlan plan;
};

// A runner for each plan, in order. Throws an Error if they cannot be built or loaded, and a Refusal if the
// folders in `options` cannot be used.
std::vector<std::unique_ptr<PassRunner>> compile_passes(std::span<const NamedPlan> plans,
                                                        const CompileOptions& options, CompileReport& report);

}  // namespace titan::cpu
