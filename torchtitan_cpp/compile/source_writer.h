// What the CPU and CUDA source generators have in common.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtitan_cpp/graph/row_program.h"

namespace titan {

// Collects lines of C++, indented by their braces.
class SourceWriter {
 public:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...));
  }

  // A line that ends with an opening brace.
  template <typename... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...) + " {");
    ++depth_;
  }

  void close(std::string_view then = "");

  // The program's listing, as a comment.
  void listing(const RowProgram& program);

  const std::string& text() const { return text_; }

 private:
  void append(std::string_view line);

  std::string text_;
  size_t depth_ = 0;
};

// Where an input's elements start for the grid's row called `row`.
std::string row_start(const Matrix& input, int64_t grid_rows, int64_t stretch = 1);

// Both preludes define the names that these use.

// "0.5F", "-kInfinity"
std::string literal_of(float value);

// "Sum" or "Max"
std::string_view reducer_of(Reduction reduction);

// For an instruction with operands, but not a row reduction. `name` spells an operand.
std::string expression_of(const Instruction& instruction, const std::function<std::string(int)>& name);

}  // namespace titan
