// A model on a device, reading one sequence a piece at a time.
#pragma once

#include <span>
#include <vector>

#include "torchtitan_cpp/generate/decoder_plan.h"
#include "torchtitan_cpp/runtime/executor.h"
#include "torchtitan_cpp/train/weights.h"

namespace titan {

class Decoder {
 public:
  // Refuses a plan that does not fit the device. The plan and the device outlive it.
  Decoder(const DecoderPlan& plan, Device& device, const WeightSource& weights);

  // Appends at least one token to the sequence, and returns the logits of the token after them. Only the
  // first call may give several.
  std::vector<float> extend(std::span<const int32_t> tokens);

 private:
  void run(const DecoderPass& pass, std::span<const int32_t> tokens);

  const DecoderPlan& plan_;
  Executor executor_;
  int32_t length_ = 0;
};

}  // namespace titan
