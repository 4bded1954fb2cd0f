#include "float8/recipe.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {

std::string scale_site(const std::string& module, Float8Operand operand) {
  constexpr std::array kNames = {"input", "weight", "grad_output"};
  return fmt::format("{}.{}", module, kNames.at(static_cast<size_t>(operand)));
}

std::string inverse_scale_name(const std::string& module) { return module + ".weight.inverse_scale"; }

Float8Recipe Float8Recipe::from(const JobConfig::Float8& options) {
  const Float8Recipe recipe{
      .rowwise = options.recipe_name != "tensorwise",
      .high_precision_weight_gradient = options.recipe_name == "rowwise_with_gw_hp",
      .delayed = {options.scaling_type_input == "delayed", options.scaling_type_weight == "delayed",
                  options.scaling_type_grad_output == "delayed"}};
  if (recipe.rowwise && options.gathers_bytes()) {
    refuse(
        "float8.recipe_name = \"{}\" cannot use float8.enable_fsdp_float8_all_gather: forward and backward "
        "scale a "
        "weight along different axes, so both need it in high precision. Turn one of the two off",
        options.recipe_name);
  }
  if (recipe.rowwise && recipe.any_delayed()) {
    refuse(R"(float8.recipe_name = "{}" has no delayed scaling; set each float8.scaling_type_* to "dynamic")",
           options.recipe_name);
  }
  return recipe;
}

DType Float8Recipe::dtype_of(Float8Operand operand) const {
  return operand == Float8Operand::kGradOutput && !rowwise ? DType::kFloat8E5M2 : DType::kFloat8E4M3;
}

// torchao divides in float64 and rounds to float32. For float32 operands that equals a float32 division, so
// only the floor, which is no float32, needs the wider type.
Expr Float8Recipe::scale_for(Expr amax, Float8Operand operand) const {
  constexpr double kAmaxFloor = 1e-12;
  const float top = float8_max(dtype_of(operand));
  const Expr scale =
      select(less(amax, static_cast<float>(kAmaxFloor)), static_cast<float>(top / kAmaxFloor), top / amax);
  return rowwise ? floor_power_of_two(scale) : scale;
}

}  // namespace titan
