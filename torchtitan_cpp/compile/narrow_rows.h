// Moves a row program to a grid of shorter rows, so that it can merge with one that works head by head.
#pragma once

#include <optional>

#include "torchtitan_cpp/graph/row_program.h"

namespace titan {

// The program that reads and writes the same bytes, with each row cut into rows of `cols` columns. Empty if
// it depends on where a row ends, or takes a sum, whose order would change.
std::optional<RowProgram> narrow_rows(const RowProgram& program, int64_t cols);

}  // namespace titan
