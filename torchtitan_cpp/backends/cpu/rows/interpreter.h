// Runs passes without a compiler: one instruction at a time, over a tile that fits the first-level cache.
#pragma once

#include <memory>

#include "torchtitan_cpp/backends/cpu/rows/row_driver.h"

namespace titan::cpu {

std::unique_ptr<PassRunner> interpret_passes(const RowPlan& plan);

}  // namespace titan::cpu
