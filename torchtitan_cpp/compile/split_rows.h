// Cuts a row program in two, so that one of its outputs can be computed later instead of being stored.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "torchtitan_cpp/graph/row_builder.h"

namespace titan {

// Appends a program's instructions to `builder`, and returns their values. `given` is asked first for each
// instruction's, and must answer for the loads.
std::vector<Expr> replay_rows(const RowProgram& program, RowBuilder& builder,
                              const std::function<std::optional<Expr>(int instruction)>& given);

// For a norm, `head` finds each row's inverse deviation, and `tail` multiplies by it.
struct RowSplit {
  // Has the program's inputs. It gives the other outputs, and then what the tail needs of the row reductions,
  // in float32.
  RowProgram head;
  // Has no row reduction, and gives the one output, with the same bits.
  RowProgram tail;
  // For each of its inputs, an index into the program's inputs followed by the head's new outputs.
  std::vector<int> tail_inputs;
};

// Empty unless the output is a plain store of the whole grid, and the head has something left to do.
std::optional<RowSplit> split_off_output(const RowProgram& program, size_t output);

}  // namespace titan
