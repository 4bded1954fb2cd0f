#include "float8/float8_handler.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "float8/float8_linear.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

constexpr int64_t kAlignment = 16;  // of float8 tensor cores
constexpr const char* kSmallLinears = "auto_filter_small_kn";

// The sizes below which torchao finds that casting costs more than float8 saves.
bool is_small(const Matrix& weight, const Float8Recipe& recipe) {
  const int64_t outputs = weight.rows;
  const int64_t inputs = weight.cols;
  if (!recipe.rowwise) return inputs <= 4096 && outputs <= 1024;
  return outputs <= 2048 || inputs <= 1024 || (outputs <= 4096 && inputs <= 2048);
}

}  // namespace

Float8Handler::Float8Handler(const JobConfig& config, const DeviceInfo& device)
    : options_(config.float8), widens_(device.kind == DeviceKind::kCpu || options_.emulate) {
  if (!options_.enable_float8_linear) return;
  recipe_ = Float8Recipe::from(options_);
  if (!device.has_float8 && !widens_) {
    refuse(
        "{} has no float8 tensor cores. Set float8.emulate for float8's numerics without its speed, or turn "
        "float8.enable_float8_linear off",
        device.name);
  }
}

void Float8Handler::convert_to_float8_training(Model& model) {
  if (!options_.enable_float8_linear) return;
  unused_filters_ = options_.filter_fqns;
  std::erase(unused_filters_, kSmallLinears);
  for (Unit& unit : model.units) {
    const auto swap = [&](const Node& node, const Tensors& inputs) -> Tensors {
      if (node.as<Linear>() == nullptr) return {};
      const Parameter& weight = model.parameter(unit.prefix, unit.graph.input_port(node.inputs[1])->name);
      if (weight.kind == ParameterKind::kAdapter ||
          !should_swap(unit.prefix + node.module, {weight.rows_each(), weight.cols}, unit.kind))
        return {};
      linears_.push_back(unit.prefix + node.module);
      return apply_op<Float8Linear>(inputs, LinearProduct::kOutput, inputs[0].shape().dtype,
                                    weight.is_experts());
    };
    unit.graph = rewrite(unit.graph, {.node = swap});
  }
  if (!unused_filters_.empty()) {
    refuse(
        "float8.filter_fqns: no linear's name contains \"{}\". They are named like layers.0.attention.wq and "
        "layers.0.feed_forward.w1",
        fmt::join(unused_filters_, "\" or \""));
  }
}

bool Float8Handler::should_swap(const std::string& name, const Matrix& weight, UnitKind unit) {
  bool filtered = unit == UnitKind::kHead && !options_.include_output;
  for (const std::string& filter : options_.filter_fqns) {
    if (filter == kSmallLinears ? !is_small(weight, recipe_) : name.find(filter) == std::string::npos)
      continue;
    filtered = true;
    std::erase(unused_filters_, filter);
  }
  if (filtered) return false;
  if (weight.rows % kAlignment == 0 && weight.cols % kAlignment == 0) return true;
  unaligned_.push_back(fmt::format("{} ({} x {})", name, weight.rows, weight.cols));
  return false;
}

std::vector<std::string> Float8Handler::notes() const {
  if (!options_.enable_float8_linear) return {};
  std::vector<std::string> notes = {
      fmt::format("Float8: swapped {} linears, with {} {} scaling", linears_.size(),
                  recipe_.any_delayed() ? "delayed" : "dynamic", options_.recipe_name)};
  if (widens_)
    notes.emplace_back(
        "Float8: values are stored in 8 bits and widened to multiply; this is for numerics, not speed");
  if (!unaligned_.empty()) {
    notes.push_back(
        fmt::format("Float8: these stay in high precision, since their sizes are not multiples of {}: {}",
                    kAlignment, fmt::join(unaligned_, ", ")));
  }
  return notes;
}

}  // namespace titan
