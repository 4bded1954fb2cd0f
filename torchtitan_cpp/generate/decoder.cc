#include "torchtitan_cpp/generate/decoder.h"

#include <algorithm>
#include <numeric>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/runtime/verifier.h"

namespace titan {

Decoder::Decoder(const DecoderPlan& plan, Device& device, const WeightSource& weights)
    : plan_(plan), executor_(device, plan.catalog(), {}) {
  const int64_t bytes = plan.state().bytes() + plan.scratch_bytes() + executor_.workspace_bytes();
  if (const DeviceInfo info = device.info(); bytes > info.available_bytes) {
    refuse(
        "not enough memory: the model and {} tokens of context need {}, and {} has {}. Lower --max_tokens, "
        "or "
        "set --dtype=bfloat16",
        format_count(plan.capacity()), format_bytes(bytes), info.name, format_bytes(info.available_bytes));
  }
  for (const DecoderPass* pass : {&plan.prompt_pass(), &plan.token_pass()})
    verify_memory(pass->program, plan.catalog(), plan.state());
  executor_.allocate({plan.state().bytes(), plan.scratch_bytes()});
  executor_.run(plan.clear_program());
  const RankModel& model = plan.token_pass().model;
  write_weights(executor_, model.parallel().shards, model.shards(), weights);
}

std::vector<float> Decoder::extend(std::span<const int32_t> tokens) {
  check(!tokens.empty() && length_ + std::ssize(tokens) <= plan_.capacity(), "cannot add {} tokens to {}",
        tokens.size(), length_);
  while (tokens.size() > 1) {
    const size_t count = std::min<size_t>(tokens.size() - 1, plan_.prompt_pass().tokens());
    run(plan_.prompt_pass(), tokens.first(count));
    tokens = tokens.subspan(count);
  }
  run(plan_.token_pass(), tokens);
  std::vector<float> logits(plan_.logits().shape.elements());
  executor_.read(plan_.logits().region, std::as_writable_bytes(std::span(logits)));
  return logits;
}

// A short piece is padded at its end, where no real query looks.
void Decoder::run(const DecoderPass& pass, std::span<const int32_t> tokens) {
  check(length_ % pass.tokens() == 0 && length_ + pass.tokens() <= plan_.capacity(),
        "a pass cannot start at {}", length_);
  Batch batch{.tokens = {tokens.begin(), tokens.end()}, .positions = std::vector<int32_t>(tokens.size())};
  std::iota(batch.positions.begin(), batch.positions.end(), length_);
  batch.tokens.resize(pass.tokens(), kPadding);
  batch.positions.resize(pass.tokens(), kPadding);
  batch.sequences.resize(tokens.size());
  batch.sequences.resize(pass.tokens(), kPadding);
  const BatchBuffer& buffer = pass.model.batch();
  std::vector<std::byte> bytes(buffer.region().bytes);
  buffer.arrange(batch, 0, bytes.data());
  executor_.write(buffer.region(), bytes);
  for (const auto& [name, table] : pass.model.tables())
    executor_.write(plan_.state().at(name).region, table.bytes(table.by_position ? length_ : 0));
  executor_.run(pass.program);
  length_ += static_cast<int32_t>(tokens.size());
}

}  // namespace titan
