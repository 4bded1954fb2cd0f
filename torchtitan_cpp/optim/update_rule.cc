#include "torchtitan_cpp/optim/update_rule.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// The noise's inputs come last, in this order.
enum NoiseInput : uint8_t { kKey, kRow, kColumn, kNoiseInputs };

std::vector<Array> with_common_inputs(std::vector<Array> operands, const UpdateInputs& inputs,
                                      const OptimizedShard& shard) {
  for (int i = 0; i < kStepScalarCount; ++i) operands.push_back(inputs.scalars.element(i));
  operands.push_back(inputs.halted);
  if (inputs.clip_factor) operands.push_back(*inputs.clip_factor);
  if (!rounds_stochastically(shard)) return operands;
  const Matrix& shape = shard.weight.shape;
  operands.insert(operands.end(),
                  {inputs.keys.element(shard.index),
                   {inputs.indices.elements(shard.first_row, shape.rows).region, {shape.rows, 1}},
                   inputs.indices.elements(shard.first_col, shape.cols)});
  return operands;
}

std::vector<Matrix> shapes_of(const std::vector<Array>& arrays) {
  std::vector<Matrix> shapes(arrays.size());
  std::ranges::transform(arrays, shapes.begin(), &Array::shape);
  return shapes;
}

}  // namespace

bool rounds_stochastically(const OptimizedShard& shard) {
  const auto is_narrow = [](const Array& state) { return state.shape.dtype == DType::kBFloat16; };
  return is_narrow(shard.weight) || std::ranges::any_of(shard.slots, is_narrow);
}

UpdateKernel::UpdateKernel(const UpdateInputs& inputs, const OptimizedShard& shard,
                           std::vector<Array> operands)
    : inputs_(inputs),
      shard_(shard),
      operands_(with_common_inputs(std::move(operands), inputs, shard)),
      rows_(shapes_of(operands_)) {}

Expr UpdateKernel::operator[](const Array& operand) {
  const auto found = std::ranges::find(operands_, operand);
  check(found != operands_.end(), "the update of {} reads an array that it did not list",
        shard_.parameter.name);
  return rows_.input(static_cast<int>(found - operands_.begin()));
}

Expr UpdateKernel::operator[](StepScalar scalar) {
  return (*this)[inputs_.scalars.element(static_cast<int>(scalar))];
}

Expr UpdateKernel::clipped(const Array& gradient) {
  return inputs_.clip_factor ? (*this)[gradient] * (*this)[*inputs_.clip_factor] : (*this)[gradient];
}

// Weight and moments share an element's noise. Each is still rounded without bias.
Expr UpdateKernel::update(const Array& state, Expr value) {
  if (state.shape.dtype == DType::kBFloat16) {
    const auto input = [&](NoiseInput which) {
      return rows_.input(static_cast<int>(operands_.size()) - kNoiseInputs + which);
    };
    const Expr of_step = hash(input(kKey), (*this)[StepScalar::kStep]);
    const Expr of_row = hash(of_step, input(kRow));
    value = round_stochastically(value, hash(of_row, input(kColumn)));
  }
  const Expr kept = select((*this)[inputs_.halted], (*this)[state], value);
  write(state, kept);
  return kept;
}

void UpdateKernel::update_weight(Expr value) {
  const Expr weight = update(shard_.weight, value);
  if (shard_.copy) write(*shard_.copy, weight);
  if (!shard_.amax) return;
  // The amax of a single row is a row reduction, beside which nothing may be updated in place.
  if (rows_.rows() == 1) {
    separate_amax_ = shard_.amax;
  } else {
    rows_.reduce_all(abs(weight), Reduction::kMax);
    results_.push_back(*shard_.amax);
  }
}

void UpdateKernel::write(const Array& result, Expr value) {
  rows_.store(value, result.shape.dtype);
  results_.push_back(result);
}

void UpdateKernel::emit(const std::string& name, ProgramBuilder& builder) const {
  builder.rows(name, rows_.finish(), operands_, results_);
  if (!separate_amax_) return;
  builder.rows("weight_amax", {shard_.weight}, {*separate_amax_},
               [](RowBuilder& b) { b.reduce_all(abs(b.input(0)), Reduction::kMax); });
}

}  // namespace titan
