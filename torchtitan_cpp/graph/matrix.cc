#include "torchtitan_cpp/graph/matrix.h"

#include <fmt/core.h>

namespace titan {

std::string describe(const Matrix& matrix) {
  return fmt::format("{}[{},{}]", name_of(matrix.dtype), matrix.rows, matrix.cols);
}

}  // namespace titan
