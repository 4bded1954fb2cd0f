// Each operation's derivative against central differences.
#include <gtest/gtest.h>

#include <numbers>
#include <numeric>

#include "tests/graph/run_graph.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/differentiate.h"
#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/loss.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/norm.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/ops/row_op.h"

namespace titan::testing {
namespace {

class Derivative : public ::testing::Test {
 protected:
  Tensor variable(const std::string& name, int64_t rows, int64_t cols) {
    variables_.push_back(name);
    return graph_.input(Role::kParameter, name, {{rows, cols}});
  }

  Tensor table(const std::string& name, const Matrix& shape, std::vector<float> values = {}) {
    given_[name] = std::move(values);
    return graph_.input(Role::kTable, name, {shape});
  }

  // Of y . d_y for a random d_y, with respect to every element of every variable.
  void expect_finite_differences(Tensor y, Role role = Role::kActivation) {
    graph_.output(role, "y", y);
    const Graph forward = graph_;
    differentiate(graph_);
    std::mt19937 random(1);
    PortValues inputs = with_random_inputs(graph_, random, with_random_inputs(forward, random, given_));
    const std::vector<float> weights = inputs.at(role == Role::kLoss ? kLossWeight : "d_y");
    const PortValues gradients = run_graph(graph_, inputs);
    constexpr float kStep = 1.0F / 128;
    for (const std::string& name : variables_) {
      for (size_t i = 0; i < inputs[name].size(); ++i) {
        const auto objective = [&](float step) {
          PortValues moved = inputs;
          moved[name][i] += step;
          return std::inner_product(weights.begin(), weights.end(), run_graph(forward, moved).at("y").begin(),
                                    0.0);
        };
        const double expected = (objective(kStep) - objective(-kStep)) / (2 * kStep);
        EXPECT_NEAR(gradients.at("d_" + name)[i], expected, 1e-3 * (1 + std::abs(expected)))
            << name << " " << i;
      }
    }
  }

 private:
  Graph graph_;
  std::vector<std::string> variables_;
  PortValues given_;
};

TEST_F(Derivative, Linear) { expect_finite_differences(linear(variable("x", 3, 5), variable("w", 4, 5))); }

TEST_F(Derivative, Swiglu) {
  expect_finite_differences(swiglu(variable("gate", 3, 5), variable("up", 3, 5)));
}

TEST_F(Derivative, Transpose) { expect_finite_differences(transpose(variable("x", 3, 5))); }

TEST_F(Derivative, SumOfAValueUsedThreeTimes) {
  const Tensor x = variable("x", 3, 4);
  expect_finite_differences(x + swiglu(x, x));
}

TEST_F(Derivative, RmsNorm) {
  expect_finite_differences(normalize({variable("x", 3, 7), variable("w", 1, 7)}, {}));
}

TEST_F(Derivative, LayerNorm) {
  expect_finite_differences(
      normalize({variable("x", 3, 7), variable("w", 1, 7), variable("b", 1, 7)}, {.centre = true}));
}

TEST_F(Derivative, LayerNormWithoutWeight) {
  expect_finite_differences(normalize({variable("x", 3, 7)}, {.epsilon = 0.5F, .centre = true}));
}

TEST_F(Derivative, NormOfEachHead) {
  expect_finite_differences(normalize({variable("x", 3, 12), variable("w", 1, 4)}, {.head_dim = 4}));
}

TEST_F(Derivative, BiasAndActivations) {
  const Tensor x = add_bias(transpose(variable("x", 5, 3)), variable("bias", 1, 5));
  expect_finite_differences(gelu(x) + tanh_gelu(x + x) + relu(x));
}

TEST(Gelu, IsWithinFloat32sErrorOfItsDefinition) {
  std::vector<float> xs = {-1e30F, -1e4F, -0.0F, 1e-20F, 1e4F, 1e30F};
  for (int i = -1000; i <= 1000; ++i) xs.push_back(static_cast<float>(i) / 100);
  Graph graph;
  const Tensor x = graph.input(Role::kActivation, "x", {{1, std::ssize(xs)}});
  graph.output(Role::kActivation, "exact", gelu(x));
  graph.output(Role::kActivation, "tanh", tanh_gelu(x));
  const PortValues ys = run_graph(graph, {{"x", xs}});
  for (size_t i = 0; i < xs.size(); ++i) {
    const double at = xs[i];
    const double inner = std::sqrt(2 / std::numbers::pi) * (at + 0.044715 * at * at * at);
    EXPECT_NEAR(ys.at("exact")[i], at * std::erfc(-at / std::numbers::sqrt2) / 2, 3e-7 * std::abs(at)) << at;
    EXPECT_NEAR(ys.at("tanh")[i], at * (1 + std::tanh(inner)) / 2, 3e-7 * std::abs(at)) << at;
  }
}

TEST_F(Derivative, Rope) {
  expect_finite_differences(rope(variable("x", 4, 8),
                                 table("cos", {2, 4}, {0.8F, 0.8F, 0.6F, 0.6F, 0, 0, 0.28F, 0.28F}),
                                 table("sin", {2, 4}, {-0.6F, 0.6F, 0.8F, -0.8F, -1, 1, -0.96F, 0.96F})));
}

TEST_F(Derivative, GroupedAttention) {
  expect_finite_differences(
      attention({variable("q", 6, 8), variable("k", 6, 4), variable("v", 6, 4)}, {2, 2}));
}

TEST_F(Derivative, AttentionOfATailWithinDocuments) {
  const Tensor first_keys = table("first_keys", {3, 1, DType::kInt32}, {1, 3, 3});
  expect_finite_differences(
      attention({variable("q", 3, 4), variable("k", 5, 4), variable("v", 5, 4), first_keys}, {1, 4, 3}));
}

TEST_F(Derivative, EmbeddingWithRepeatedAndForeignIds) {
  expect_finite_differences(
      embedding(variable("table", 4, 3), table("ids", {5, 1, DType::kInt32}, {2, 0, 2, -1, 4})));
}

TEST_F(Derivative, SelectRows) {
  table("ids", {2, 1, DType::kInt32}, {2, 0});
  table("places", {3, 1, DType::kInt32}, {1, -1, 0});
  expect_finite_differences(select_rows(variable("x", 3, 4), {"ids", "places", 2}));
}

TEST_F(Derivative, CrossEntropyWithPaddingAndAnUncountedRow) {
  expect_finite_differences(
      CrossEntropy(variable("logits", 4, 5), table("labels", {4, 1, DType::kInt32}, {3, 0, -1, 1}),
                   table("ids", {1, 5}, {0, 1, 2, 3, -1}))
          .sum(),
      Role::kLoss);
}

TEST(Differentiate, FailsForAnOperationWithoutADerivative) {
  Graph graph;
  const Tensor x = graph.input(Role::kActivation, "x", {{2, 2}});
  graph.output(Role::kActivation, "y", apply_rows("cube", {x}, {[](RowBuilder& b) {
                                                    b.store(b.input(0) * b.input(0) * b.input(0), b.dtype(0));
                                                  }})[0]);
  EXPECT_THROW(differentiate(graph), Error);
}

TEST(Placement, AReductionOverShardsIsPartialEvenForOneRowEach) {
  for (const int64_t rows : {1, 3}) {
    Graph graph;
    graph.tensor_degree = 2;
    const Tensor x = graph.input(Role::kActivation, "x", {{rows, 4}, Placement::kShardRows});
    const Tensors results = apply_rows("sums", {x}, {[](RowBuilder& b) {
                                         b.reduce_rows(b.input(0), Reduction::kSum);
                                         b.reduce_all(b.input(0), Reduction::kMax);
                                         b.store(row_sum(b.input(0)), DType::kFloat32);
                                       }});
    EXPECT_EQ(results[0].placement(), Placement::kPartialSum);
    EXPECT_EQ(results[1].placement(), Placement::kPartialMax);
    EXPECT_EQ(results[2].placement(), Placement::kShardRows);
    // A partial sum is completed before anything that is not linear reads it.
    EXPECT_EQ((results[0] + results[0]).placement(), Placement::kPartialSum);
    EXPECT_EQ(swiglu(results[0], results[0]).placement(), Placement::kReplicate);
  }
}

TEST(Placement, ANormOverShardedColumnsIsAnError) {
  Graph graph;
  graph.tensor_degree = 2;
  EXPECT_THROW(normalize({graph.input(Role::kActivation, "x", {{3, 4}, Placement::kShardCols})}, {}), Error);
}

}  // namespace
}  // namespace titan::testing
