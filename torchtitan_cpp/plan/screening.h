// A quick, rough costing of thousands of layouts, which decides the few whose programs are built in full.
//
// A block's time and saved activations come from the programs of a model with a few like it, and the bubble
// from the schedule's table. FSDP's traffic and buffers are formulas.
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
