// The float8 linear against plain loops that follow torchao's description of each recipe.
#include "float8/float8_linear.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "tests/graph/run_graph.h"
#include "torchtitan_cpp/compile/fuse.h"
#include "torchtitan_cpp/graph/differentiate.h"

namespace titan::testing {
namespace {

constexpr int64_t kTokens = 24;
constexpr int64_t kInputs = 32;
constexpr int64_t kOutputs = 48;

using Rows = std::vector<std::vector<double>>;

Rows rows_of(const std::vector<float>& values, int64_t cols) {
  Rows rows;
  for (auto row = values.begin(); row != values.end(); row += cols) rows.emplace_back(row, row + cols);
  return rows;
}

Rows flipped(const Rows& rows) {
  Rows result(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) result[i].push_back(row[i]);
  }
  return result;
}

double amax_of(const Rows& rows) {
  double amax = 0;
  for (const auto& row : rows) {
    for (const double value : row) amax = std::max(amax, std::abs(value));
  }
  return amax;
}

struct Cast {
  DType dtype = DType::kFloat8E4M3;
  bool per_row = false;
  bool power_of_two = false;
  double amax = -1;  // unless negative, used instead of the tensor's own
};

// What is left after a cast to float8 and back.
Rows through_float8(Rows rows, const Cast& cast) {
  const double whole = cast.amax < 0 ? amax_of(rows) : cast.amax;
  for (auto& row : rows) {
    auto scale =
        static_cast<float>(float8_max(cast.dtype) / std::max(cast.per_row ? amax_of({row}) : whole, 1e-12));
    if (cast.power_of_two) scale = std::exp2(std::floor(std::log2(scale)));
    for (double& value : row) value = double{round_to(cast.dtype, static_cast<float>(value) * scale)} / scale;
  }
  return rows;
}

void expect_product(const std::vector<float>& actual, const Rows& a, const Rows& b) {
  ASSERT_EQ(actual.size(), a.size() * b.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    double sum = 0;
    double magnitude = 0;
    for (size_t k = 0; k < a[0].size(); ++k) {
      sum += a[i / b.size()][k] * b[i % b.size()][k];
      magnitude += std::abs(a[i / b.size()][k] * b[i % b.size()][k]);
    }
    ASSERT_NEAR(actual[i], sum, 1e-6 * magnitude) << "element " << i;
  }
}

Graph lowered_linear(const Float8Lowering& lowering, DType dtype = DType::kFloat32) {
  Graph graph;
  graph.module = "linear";
  const Tensors inputs = {graph.input(Role::kActivation, "x", {{kTokens, kInputs, dtype}}),
                          graph.input(Role::kParameter, "w", {{kOutputs, kInputs, dtype}})};
  graph.output(Role::kActivation, "y", apply_op<Float8Linear>(inputs, LinearProduct::kOutput, dtype)[0]);
  differentiate(graph);
  return lower_float8_linears(graph, lowering);
}

class Float8 : public ::testing::Test {
 protected:
  // Rows of very different sizes, so that the recipes differ.
  void run(const Float8Lowering& lowering, const PortValues& given = {}) {
    Graph graph = lowered_linear(lowering);
    std::mt19937 random(3);
    PortValues inputs = with_random_inputs(graph, random, given);
    for (const char* name : {"x", "w", "d_y"}) {
      for (size_t i = 0; i < inputs[name].size() && !given.contains(name); ++i)
        inputs[name][i] *= std::pow(0.3F, i / kInputs % 7);
    }
    x = rows_of(inputs["x"], kInputs);
    w = rows_of(inputs["w"], kInputs);
    dy = rows_of(inputs["d_y"], kOutputs);
    results = run_graph(graph, inputs);
    fuse(graph);
    EXPECT_EQ(run_graph(graph, inputs), results);
  }

  Rows x, w, dy;
  PortValues results;
};

TEST_F(Float8, Tensorwise) {
  run({});
  const Cast gradient{DType::kFloat8E5M2};
  expect_product(results["y"], through_float8(x, {}), through_float8(w, {}));
  expect_product(results["d_x"], through_float8(dy, gradient), through_float8(flipped(w), {}));
  expect_product(results["d_w"], through_float8(flipped(dy), gradient), through_float8(flipped(x), {}));
}

TEST_F(Float8, Rowwise) {
  run({{.rowwise = true}});
  const Cast rows{.per_row = true, .power_of_two = true};
  expect_product(results["y"], through_float8(x, rows), through_float8(w, rows));
  expect_product(results["d_x"], through_float8(dy, rows), through_float8(flipped(w), rows));
  expect_product(results["d_w"], through_float8(flipped(dy), rows), through_float8(flipped(x), rows));
}

TEST_F(Float8, RowwiseWithHighPrecisionWeightGradient) {
  run({{.rowwise = true, .high_precision_weight_gradient = true}});
  const Cast rows{.per_row = true, .power_of_two = true};
  expect_product(results["y"], through_float8(x, rows), through_float8(w, rows));
  expect_product(results["d_x"], through_float8(dy, rows),
                 through_float8(flipped(w), {.power_of_two = true}));
  expect_product(results["d_w"], flipped(dy), flipped(x));
}

TEST_F(Float8, DelayedUsesTheHistoryAndReportsItsOwnAmax) {
  // The history is below the input's amax, so the cast must saturate.
  run({{.delayed = {true, false, true}}}, {{"linear.input", {1}}, {"linear.grad_output", {1000}}});
  const Cast gradient{.dtype = DType::kFloat8E5M2, .amax = 1000};
  expect_product(results["y"], through_float8(x, {.amax = 1}), through_float8(w, {}));
  expect_product(results["d_w"], through_float8(flipped(dy), gradient),
                 through_float8(flipped(x), {.amax = 1}));
  EXPECT_EQ(results["linear.input"][0], amax_of(x));
  EXPECT_EQ(results["linear.grad_output"][0], amax_of(dy));
  EXPECT_FALSE(results.contains("linear.weight"));
}

TEST_F(Float8, DelayedUsesItsOwnAmaxAtFirst) {
  run({.recipe = {.delayed = {true, true, true}}, .first_step = true});
  expect_product(results["y"], through_float8(x, {}), through_float8(w, {}));
  EXPECT_EQ(results["linear.weight"][0], amax_of(w));
}

TEST_F(Float8, ExtremeTensorsStayFinite) {
  for (const bool rowwise : {false, true}) {
    for (const float size : {0.0F, 1e-38F, std::numeric_limits<float>::max()}) {
      std::vector<float> input(kTokens * kInputs);  // all but its first row is zero
      input[0] = size;
      run({{.rowwise = rowwise}}, {{"x", input},
                                   {"w", std::vector(kOutputs * kInputs, 1e-3F)},
                                   {"d_y", std::vector(kTokens * kOutputs, 1e-3F)}});
      for (const auto& [name, values] : results) {
        for (const float value : values) ASSERT_TRUE(std::isfinite(value)) << name << " for " << size;
      }
    }
  }
}

TEST_F(Float8, AllThreeProductsTakeEightBitOperands) {
  using Types = std::vector<std::pair<DType, DType>>;
  const auto operands = [](const Float8Recipe& recipe) {
    Graph graph = lowered_linear({recipe}, DType::kBFloat16);
    fuse(graph);
    Types types;
    for (const Node& node : graph.nodes) {
      if (const auto* matmul = kernel_as<MatmulSpec>(node.work))
        types.emplace_back(matmul->a_dtype, matmul->b_dtype);
    }
    return types;
  };
  using enum DType;
  EXPECT_EQ(operands({}),
            (Types{{kFloat8E4M3, kFloat8E4M3}, {kFloat8E5M2, kFloat8E4M3}, {kFloat8E5M2, kFloat8E4M3}}));
  EXPECT_EQ(operands({.rowwise = true}), Types(3, {kFloat8E4M3, kFloat8E4M3}));
}

}  // namespace
}  // namespace titan::testing
