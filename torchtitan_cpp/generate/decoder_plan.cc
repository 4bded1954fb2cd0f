#include "torchtitan_cpp/generate/decoder_plan.h"

#include <algorithm>

#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/generate/key_value_cache.h"

namespace titan {
namespace {

// Enough that a pass is not bound by reading the weights, and few enough to waste little on a short prompt.
constexpr int64_t kPromptTokensAtOnce = 64;

Model cached_model(const ModelArgs& args, DType dtype, int64_t tokens, int64_t capacity) {
  Model model = build_model(args, {.seq_len = tokens, .dtype = dtype}, HeadOutput::kLogits);
  add_key_value_cache(model, capacity);
  return model;
}

Model without_head(Model model) {
  model.units.pop_back();
  return model;
}

}  // namespace

DecoderPlan::DecoderPlan(const ModelArgs& args, DType dtype, int64_t length)
    : setting_({}, {}, {}, 0),
      capacity_(round_up(length, kPromptTokensAtOnce)),
      catalog_(setting_.mesh.channel_sizes()),
      logits_(state_.add("logits", {1, args.vocab_size})),
      token_pass_{{"token.", cached_model(args, dtype, 1, capacity_), setting_, nullptr, state_}},
      prompt_pass_{{"prompt.", without_head(cached_model(args, dtype, kPromptTokensAtOnce, capacity_)),
                    setting_, &token_pass_.model, state_}} {
  for (const Unit& unit : model().units) {
    for (const Port& port : unit.graph.outputs) {
      if (port.role == Role::kCache) state_.add(unit.prefix + port.name, unit.graph.types[port.value].shape);
    }
  }
  build_program("token", token_pass_);
  build_program("prompt", prompt_pass_);
  ProgramBuilder builder("clear", catalog_, false);
  builder.zero(state_.whole());
  clear_ = std::move(builder).finish();
}

void DecoderPlan::build_program(const std::string& name, DecoderPass& pass) {
  const StateBinder bind = [this](Role /*role*/, const std::string& key, int /*microbatch*/) -> Binding {
    return {state_.at(key).region};
  };
  ProgramBuilder builder(name, catalog_, false);
  pass.model.emit({.first = true, .last = false}, {}, bind, builder);
  pass.program = std::move(builder).finish();
}

int64_t DecoderPlan::scratch_bytes() const {
  return std::max(prompt_pass_.program.scratch_bytes, token_pass_.program.scratch_bytes);
}

}  // namespace titan
