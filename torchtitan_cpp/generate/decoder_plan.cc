#include "torchtitan_cpp/generate/decoder_plan.h"

#include <algorithm>

#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/generate/key_value_cache.h"
#include "torchtitan_cpp/models/llama.h"
#include "torchtitan_cpp/runtime/unit_template.h"

namespace titan {
namespace {

// Enough that a pass is not bound by reading the weights, and few enough to waste little on a short prompt.
constexpr int64_t kPromptTokensAtOnce = 64;

ChannelSizes one_rank() {
  ChannelSizes sizes{};
  sizes.fill(1);
  return sizes;
}

}  // namespace

DecoderPlan::DecoderPlan(const LlamaArgs& args, DType dtype, int64_t length)
    : model_(build_llama(args, {.dtype = dtype}, HeadOutput::kLogits)),
      capacity_(round_up(length, kPromptTokensAtOnce)),
      catalog_(one_rank()),
      logits_(state_.add("logits", {1, args.vocab_size})) {
  Model headless = build_llama(args, {.seq_len = kPromptTokensAtOnce, .dtype = dtype}, HeadOutput::kLogits);
  headless.units.pop_back();
  prompt_pass_ = build_pass("prompt", headless);
  token_pass_ = build_pass("token", model_);

  ProgramBuilder builder("clear", catalog_, false);
  const Matrix all{1, state_.bytes() / size_of(DType::kFloat32)};
  builder.zero({{Region::kState, 0, all.bytes()}, all});
  clear_ = std::move(builder).finish();
}

DecoderPass DecoderPlan::build_pass(const std::string& name, const Model& model) {
  DecoderPass pass{.tokens = model.microbatch.tokens()};
  ProgramBuilder builder(name, catalog_, false);
  Region hidden;
  for (const Unit& unit : model.units) {
    const Region input = hidden;
    const auto bind = [&](const TemplatePort& port) -> Binding {
      if (port.role == Role::kBatch || port.role == Role::kTable)
        return {(pass.inputs[port.name] = array(name + "." + port.name, port.shape)).region};
      if (port.name == "x") return {input};
      if (port.name != "y")
        return {array(unit.prefix + port.name, port.shape).region};  // a weight, or a cache
      hidden = unit.kind == UnitKind::kHead ? logits_.region : builder.temporary(port.shape.bytes());
      return {hidden};
    };
    builder.set_label(unit.name);
    UnitMemory memory;
    UnitTemplate(with_key_value_cache(unit.graph, capacity_), catalog_, false)
        .emit(Phase::kForward, memory, bind, builder);
  }
  pass.program = std::move(builder).finish();
  return pass;
}

Array DecoderPlan::array(const std::string& name, const Matrix& shape) {
  return state_.arrays().contains(name) ? state_.at(name) : state_.add(name, shape);
}

int64_t DecoderPlan::scratch_bytes() const {
  return std::max(prompt_pass_.program.scratch_bytes, token_pass_.program.scratch_bytes);
}

}  // namespace titan
