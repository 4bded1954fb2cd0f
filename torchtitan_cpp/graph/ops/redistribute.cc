#include "torchtitan_cpp/graph/ops/redistribute.h"

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan {
namespace {

Resolution resolve_collective(CollectiveKind kind, Channel channel, int ranks, const Type& input,
                              Placement to) {
  Matrix shape = input.shape;
  if (kind == CollectiveKind::kReduceScatter) {
    check(shape.rows % ranks == 0, "cannot scatter {} over {} ranks", describe(shape), ranks);
    shape.rows /= ranks;
  }
  const Reduction reduction = input.placement == Placement::kPartialMax ? Reduction::kMax : Reduction::kSum;
  const CollectiveSpec spec{kind, {{shape.elements(), shape.dtype}}, reduction};
  if (kind == CollectiveKind::kAllGather) shape.rows *= ranks;
  return {{{shape, to}}, Collective{channel, spec}};
}

// Only the first rank keeps its copy, so the ranks' sum is the value, exactly.
class ToPartial : public Op {
 public:
  ToPartial() : Op("to_partial") {}

  Resolution resolve(std::span<const Type> inputs) const override {
    RowBuilder b({inputs[0].shape, inputs[1].shape});
    b.store(select(b.input(1), b.input(0), 0), b.dtype(0));
    return {{{inputs[0].shape, Placement::kPartialSum}}, KernelSpec(b.finish())};
  }
};

class RowExchange : public Op {
 public:
  RowExchange(bool gathers, Channel channel, int ranks)
      : Op(gathers ? "all_gather" : "reduce_scatter"), gathers_(gathers), channel_(channel), ranks_(ranks) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    return resolve_collective(gathers_ ? CollectiveKind::kAllGather : CollectiveKind::kReduceScatter,
                              channel_, ranks_, inputs[0], inputs[0].placement);
  }

  Gradients backward(const BackwardCall& call) const override {
    return {apply_op<RowExchange>({call.gradient()}, !gathers_, channel_, ranks_)[0]};
  }

 private:
  bool gathers_;
  Channel channel_;
  int ranks_;
};

class AllToAll : public Op {
 public:
  AllToAll(Channel channel, int ranks) : Op("all_to_all"), channel_(channel), ranks_(ranks) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    const Matrix& shape = inputs[0].shape;
    check(shape.rows % ranks_ == 0, "cannot share {} among {} ranks", describe(shape), ranks_);
    return {{inputs[0]},
            Collective{channel_, {CollectiveKind::kAllToAll, {{shape.elements() / ranks_, shape.dtype}}}}};
  }

  Gradients backward(const BackwardCall& call) const override {
    return {all_to_all_rows(call.gradient(), channel_, ranks_)};
  }

 private:
  Channel channel_;
  int ranks_;
};

class AllReduce : public Op {
 public:
  AllReduce(Channel channel, Reduction reduction)
      : Op("all_reduce"), channel_(channel), reduction_(reduction) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    const Matrix& shape = inputs[0].shape;
    return {
        {inputs[0]},
        Collective{channel_, {CollectiveKind::kAllReduce, {{shape.elements(), shape.dtype}}, reduction_}}};
  }

 private:
  Channel channel_;
  Reduction reduction_;
};

const char* collective_name(Placement from, Placement to) {
  if (from == Placement::kShardRows) return "all_gather";
  return to == Placement::kShardRows ? "reduce_scatter" : "all_reduce";
}

}  // namespace

Tensor redistribute(Tensor x, Placement to) {
  const Placement from = x.placement();
  if (from == to) return x;
  if (from == Placement::kShardCols || to == Placement::kShardCols) {
    check(from != transposed(to), "cannot move {} between rows and columns", describe(x.type()));
    return transpose(redistribute(transpose(x), transposed(to)));
  }
  if (from == Placement::kReplicate) {
    // Ranks run one program, so a rank cannot cut out its own rows by their offset.
    return redistribute(apply_op<ToPartial>({x, x.graph->input(Role::kTable, kFirstTensorRank, {})})[0], to);
  }
  check(!is_partial(to), "cannot make {} partial", describe(x.type()));
  return apply_op<Redistribute>({x}, from, to, x.graph->tensor_degree)[0];
}

Placement gradient_placement(Placement value) { return is_partial(value) ? Placement::kReplicate : value; }

Redistribute::Redistribute(Placement from, Placement to, int degree)
    : Op(collective_name(from, to)), from_(from), to_(to), degree_(degree) {}

Placement Redistribute::required_placement(std::span<const Type> /*inputs*/, size_t /*input*/) const {
  return from_;
}

Resolution Redistribute::resolve(std::span<const Type> inputs) const {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  if (gathers()) kind = CollectiveKind::kAllGather;
  if (scatters()) kind = CollectiveKind::kReduceScatter;
  return resolve_collective(kind, Channel::kTensor, degree_, inputs[0], to_);
}

Gradients Redistribute::backward(const BackwardCall& call) const {
  check(from_ != Placement::kPartialMax, "a maximum across ranks has no derivative");
  return {redistribute(call.gradient(), gradient_placement(from_))};
}

Tensor all_gather_rows(Tensor x, Channel channel, int ranks) {
  return apply_op<RowExchange>({x}, true, channel, ranks)[0];
}

Tensor reduce_scatter_rows(Tensor x, Channel channel, int ranks) {
  return apply_op<RowExchange>({x}, false, channel, ranks)[0];
}

Tensor all_to_all_rows(Tensor x, Channel channel, int ranks) {
  return apply_op<AllToAll>({x}, channel, ranks)[0];
}

Tensor all_reduce(Tensor x, Channel channel, Reduction reduction) {
  return apply_op<AllReduce>({x}, channel, reduction)[0];
}

}  // namespace titan
