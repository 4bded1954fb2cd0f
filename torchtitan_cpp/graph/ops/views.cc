#include "torchtitan_cpp/graph/ops/views.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

class View : public Op {
 public:
  using Op::Op;

  Placement required_placement(std::span<const Type> inputs, size_t input) const override {
    return inputs[input].placement;
  }
};

class RowPiece : public View {
 public:
  RowPiece(int index, int count) : View("row_piece"), index_(index), count_(count) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    Type type = inputs[0];
    check(type.shape.rows % count_ == 0, "cannot cut {} into {} pieces", describe(type), count_);
    type.shape.rows /= count_;
    return {{type}, SliceView{index_ * type.shape.bytes()}};
  }

 private:
  int index_;
  int count_;
};

class ConcatRows : public View {
 public:
  ConcatRows() : View("concat_rows") {}

  Resolution resolve(std::span<const Type> inputs) const override {
    Type type = inputs[0];
    for (const Type& piece : inputs)
      check(piece == type, "cannot join {} and {}", describe(type), describe(piece));
    type.shape.rows *= std::ssize(inputs);
    return {{type}, ConcatView{}};
  }
};

}  // namespace

Tensor row_piece(Tensor x, int index, int count) { return apply_op<RowPiece>({x}, index, count)[0]; }

Tensor concat_rows(const Tensors& pieces) { return apply_op<ConcatRows>(pieces)[0]; }

}  // namespace titan
