// C++ source for the passes of row kernels, with every shape a constant.
#pragma once

#include <string>

#include "torchtitan_cpp/compile/row_plan.h"

namespace titan::cpu {

// What a source file starts with.
std::string cpp_prelude();

// An `extern "C" void (const Tile&)` for each pass.
std::string cpp_passes(const RowPlan& plan, const std::string& name);
std::string pass_symbol(const std::string& name, size_t pass);

}  // namespace titan::cpu
