#include "torchtitan_cpp/models/parameter.h"

namespace titan {

int64_t HfTensor::stored_row(int64_t row) const {
  if (const int64_t within = row % head_dim; within < 2 * rotary_pairs)
    row += within / 2 + within % 2 * rotary_pairs - within;
  return (row / packing.run * packing.parts + packing.part) * packing.run + row % packing.run;
}

Parameter Parameter::unstacked(int64_t index) const {
  Parameter one = *this;
  one.rows = rows_each();
  one.stacked = 1;
  if (is_experts()) one.hf.name.replace(hf.name.find('*'), 1, std::to_string(index));
  return one;
}

std::vector<int64_t> Parameter::hf_shape() const {
  const int64_t stored_rows = rows_each() * hf.packing.parts;
  if (is_vector()) return {stored_rows};
  return hf.packing.transposed ? std::vector{cols, stored_rows} : std::vector{stored_rows, cols};
}

}  // namespace titan
