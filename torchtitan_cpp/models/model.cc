#include "torchtitan_cpp/models/model.h"

namespace titan {

Table constant_table(double value) {
  return {{}, [value](int64_t, int64_t) { return value; }};
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.rows * parameter.cols;
  return count;
}

}  // namespace titan
