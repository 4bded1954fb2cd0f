// Compiled against eager, on random graphs.
#include "torchtitan_cpp/compile/fuse.h"

#include <gtest/gtest.h>

#include <cstring>

#include "tests/graph/run_graph.h"
#include "torchtitan_cpp/compile/epilogues.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/norm.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/ops/row_op.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan::testing {
namespace {

// Fusable operations of every extent, with matmuls between them that fusion must go around.
class RandomGraph {
 public:
  explicit RandomGraph(std::mt19937& random)
      : random_(random), rows_(pick({1, 2, 6, 70})), cols_(pick({2, 6, 34, 64})) {
    full_ = {input(rows_, cols_), input(rows_, cols_, DType::kBFloat16)};
    small_ = {input(1, 1), input(rows_, 1), input(1, cols_)};
    for (int i = 0; i < 14; ++i) grow();
    for (const Tensors* values : {&full_, &small_}) {
      for (const Tensor& value : *values) {
        if (graph.producer(value.id) != nullptr && (random_() % 3 == 0 || value.id == full_.back().id))
          expose(value);
      }
    }
    remove_dead_nodes(graph);
  }

  Graph graph;

 private:
  void grow() {
    const Tensor a = any(full_);
    const Tensor b = any(full_);
    const DType dtype = pick({DType::kFloat32, DType::kBFloat16, DType::kFloat8E4M3, DType::kFloat8E5M2});
    const Reduction reduction = pick({Reduction::kSum, Reduction::kMax});
    const auto unary = [](Tensor x, std::function<void(RowBuilder&)> body) {
      return apply_rows("unary", {x}, {std::move(body)})[0];
    };
    const auto scale = [dtype](RowBuilder& rows) { rows.store(rows.input(0) * rows.input(1), dtype); };
    switch (random_() % 13) {
      case 0:
        return full_.push_back(a + b);
      case 1:
        return full_.push_back(swiglu(a, b));
      case 2:
        return full_.push_back(normalize({a, input(1, cols_)}, {.centre = random_() % 2 == 0}));
      case 10:
      case 11: {
        const int64_t head_dim = pick({int64_t{2}, cols_ / 2, cols_});
        return full_.push_back(normalize({a, input(1, head_dim)}, {.head_dim = head_dim}));
      }
      case 3:
        return full_.push_back(rope(a, input(rows_ > 1 ? rows_ / 2 : 1, 2), input(1, cols_)));
      case 4:
        return full_.push_back(apply_rows("scale", {a, any(small_)}, {scale})[0]);
      case 5:
        return full_.push_back(transpose(transpose(a)));
      case 6:
        return full_.push_back(
            linear(unary(a, [](RowBuilder& rows) { rows.store(rows.input(0), DType::kFloat32); }),
                   input(cols_, cols_)));
      case 7:
        return small_.push_back(unary(pick({a, any(small_)}),
                                      [=](RowBuilder& rows) { rows.reduce_all(rows.input(0), reduction); }));
      case 8:
        return small_.push_back(
            unary(a, [=](RowBuilder& rows) { rows.reduce_rows(rows.input(0), reduction); }));
      case 9:
        return small_.push_back(
            unary(a, [](RowBuilder& rows) { rows.store(row_sum(rows.input(0)), DType::kFloat32); }));
      default:
        return small_.push_back(
            unary(any(small_), [=](RowBuilder& rows) { rows.store(1 / (1 + abs(rows.input(0))), dtype); }));
    }
  }

  Tensor input(int64_t rows, int64_t cols, DType dtype = DType::kFloat32) {
    return graph.input(Role::kTable, std::to_string(graph.types.size()), {{rows, cols, dtype}});
  }
  void expose(Tensor value) { graph.output(Role::kActivation, std::to_string(value.id), value); }
  Tensor any(const Tensors& values) {
    return values[values.size() - 1 - random_() % std::min<size_t>(values.size(), 4)];
  }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::mt19937& random_;
  int64_t rows_;
  int64_t cols_;
  Tensors full_;
  Tensors small_;
};

// Returns how many kernels were saved.
int expect_same_bits_when_fused(uint32_t seed, bool jit) {
  std::mt19937 random(seed);
  const Graph eager = RandomGraph(random).graph;
  Graph fused = eager;
  fuse(fused);
  const PortValues inputs = with_random_inputs(eager, random);
  const PortValues actual = run_graph(fused, inputs, jit);
  for (const auto& [name, values] : run_graph(eager, inputs)) {
    EXPECT_EQ(std::memcmp(actual.at(name).data(), values.data(), values.size() * sizeof(float)), 0)
        << "seed " << seed << ", v" << name << "\n"
        << describe(eager) << describe(fused);
  }
  return count_kernels(eager) - count_kernels(fused);
}

TEST(Fusion, KeepsEveryBitOfRandomGraphs) {
  constexpr int kGraphs = 400;
  int saved = 0;
  for (int seed = 0; seed < kGraphs; ++seed) saved += expect_same_bits_when_fused(seed, false);
  EXPECT_GT(saved, 2 * kGraphs);
}

TEST(Fusion, KeepsEveryBitInGeneratedCode) {
  for (int seed = 1000; seed < 1012; ++seed) expect_same_bits_when_fused(seed, true);
}

TEST(Fusion, JoinsAResidualANormAndAnAmaxButNotTheCastThatNeedsIt) {
  Graph graph;
  const Type type{{8, 16, DType::kBFloat16}};
  const Tensor x =
      normalize({graph.input(Role::kActivation, "a", type) + graph.input(Role::kActivation, "b", type)}, {});
  const Tensor amax =
      apply_rows("amax", {x}, {[](RowBuilder& b) { b.reduce_all(abs(b.input(0)), Reduction::kMax); }})[0];
  const auto cast = [](RowBuilder& b) { b.store(b.input(0) / b.input(1), DType::kFloat8E4M3); };
  graph.output(Role::kActivation, "y", apply_rows("cast", {x, amax}, {cast})[0]);
  graph.output(Role::kActivation, "yt",
               apply_rows("transposed", {x, amax}, {.body = cast, .transposes = true})[0]);
  fuse(graph);
  ASSERT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph.nodes[0].op->name(), "add_norm_amax");
  EXPECT_EQ(graph.nodes[0].outputs.size(), 2);  // the sum is never stored
  EXPECT_EQ(graph.nodes[1].op->name(), "cast_transposed");
}

TEST(Fusion, JoinsABiasANormOfEachHeadAndRope) {
  Graph eager;
  const auto input = [&](const char* name, int64_t rows, int64_t cols) {
    return eager.input(Role::kActivation, name, {{rows, cols, DType::kBFloat16}});
  };
  const Tensor biased = add_bias(input("x", 10, 24), input("bias", 1, 24));
  const Tensor normed = normalize({biased, input("weight", 1, 8)}, {.head_dim = 8});
  eager.output(Role::kActivation, "y", rope(normed, input("cos", 5, 8), input("sin", 5, 8)));
  Graph fused = eager;
  fuse(fused);
  EXPECT_EQ(fused.nodes.size(), 1);
  std::mt19937 random(1);
  const PortValues inputs = with_random_inputs(eager, random);
  for (const bool jit : {false, true}) EXPECT_EQ(run_graph(fused, inputs, jit), run_graph(eager, inputs));
}

TEST(Fusion, ACastNormalisesAgainRatherThanReadAStoredNorm) {
  Graph eager;
  const Tensor x = normalize({eager.input(Role::kActivation, "x", {{8, 64, DType::kBFloat16}})}, {});
  const Tensor amax =
      apply_rows("amax", {x}, {[](RowBuilder& b) { b.reduce_all(abs(b.input(0)), Reduction::kMax); }})[0];
  const auto cast = [](RowBuilder& b) { b.store(b.input(0) / b.input(1), DType::kFloat8E4M3); };
  eager.output(Role::kActivation, "y", apply_rows("cast", {x, amax}, {.body = cast, .transposes = true})[0]);
  Graph fused = eager;
  fuse(fused);
  ASSERT_EQ(fused.nodes.size(), 2);
  for (const int value : fused.nodes[0].outputs) EXPECT_EQ(fused.types[value].shape.cols, 1);
  std::mt19937 random(1);
  const PortValues inputs = with_random_inputs(eager, random);
  EXPECT_EQ(run_graph(fused, inputs), run_graph(eager, inputs));
}

TEST(Epilogues, AMatmulAddsTheOtherTermUnlessItsProductIsReadElsewhere) {
  for (const bool is_shared : {false, true}) {
    Graph plain;
    const Tensor x = plain.input(Role::kActivation, "x", {{6, 8}});
    const Tensor product = linear(x, plain.input(Role::kTable, "w", {{8, 8}}));
    plain.output(Role::kActivation, "y", x + product);
    if (is_shared) plain.output(Role::kActivation, "product", product);
    Graph folded = plain;
    fold_adds_into_matmuls(folded);
    EXPECT_EQ(folded.nodes.size(), is_shared ? 2 : 1);
    std::mt19937 random(1);
    const PortValues inputs = with_random_inputs(plain, random);
    EXPECT_EQ(run_graph(folded, inputs), run_graph(plain, inputs));
  }
}

}  // namespace
}  // namespace titan::testing
