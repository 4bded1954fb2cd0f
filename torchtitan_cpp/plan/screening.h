// A quick, rough costing of thousands of layouts, which decides the few whose programs are built in full.
//
// A block's time and saved activations come from the programs of a model with a few like it, and the bubble
// from the schedule's table. FSDP's traffic and buffers are formulas.
//
// With made-up figures: a microbatch takes 30 ms through 2 blocks and 50 ms through 4, so 10 ms a block and
// 10 ms for the rest. 32 blocks then take 330 ms. On 2 pipeline ranks with 8 microbatches and a bubble of
// 1/9, a step computes for 8 x 330 / 2 / (8/9) = 1,485 ms. A gather of 4 ms outlasts a block's forward pass,
// taken as 3 ms, and so adds 1 ms to each, and a share of the 3 ms for the GPU's time that it takes.
#pragma once

#include <vector>

#include "torchtitan_cpp/plan/hardware.h"
#include "torchtitan_cpp/plan/layouts.h"

namespace titan {

struct ScreenedLayout {
  Layout layout;
  double step_seconds = 0;
  double memory_bytes = 0;
};

// The layouts that may fit, fastest first. `config` has a training.global_batch_size.
std::vector<ScreenedLayout> screen_layouts(const JobConfig& config, const ModelArgs& model,
                                           const Cluster& cluster, const std::vector<Layout>& layouts);

}  // namespace titan
