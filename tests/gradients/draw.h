// Random shapes, meshes and feature sets. TITAN_TEST_DRAWS sets how many, for longer hunts.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "parallelisms/pipeline_orders.h"
#include "tests/gradients/recordings.h"
#include "tests/gradients/test_job.h"
#include "tests/support/user_input.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan::testing {

class Draw {
 public:
  // Without a recording, whose settings it would take, it draws a Llama.
  Draw(uint32_t seed, bool pipelined, const Recording* recording = nullptr)
      : random_(seed), recording_(recording), pp_(pipelined ? pick({2, 2, 2, 3, 4}) : 1) {}

  TestJob job() {
    choose_mesh();
    if (pp_ > 1) choose_schedule();
    choose_precision();
    recording_ != nullptr ? choose_recorded_model() : choose_model();
    choose_batch();
    choose_features();
    return {.ranks = pp_ * replicas_ * shards_ * cp_ * tp_,
            .flags = flags_,
            .memory_use = {pick({0, 1, 2, 3}), chance(2), chance(2), !chance(3)},
            .capability = pick({90, 90, 100})};
  }

  // Two steps, so that one follows a validation. The seed says how full the held-out batch is.
  TestJob job_with_validation_sizes() {
    TestJob drawn = job();
    set("validation.local_batch_size", pick({1, 2, 3, 4}));
    set("validation.seq_len", 2 * cp_ * tp_ * (cp_ * tp_ > 3 ? pick({1, 2}) : pick({4, 7})));
    set("debug.seed", random_() % 1000);
    drawn.flags = flags_;
    drawn.steps = 2;
    return drawn;
  }

  // Adapters, frozen modules or neither, on examples from one corpus or from several.
  TestJob tuning_job() {
    TestJob drawn = job_with_validation_sizes();
    if (!chance(3)) {
      set("lora.rank", pick({1, 3, 8, 16}));
      set("lora.alpha", pick({0.5, 1.0}));
      const std::string last_block = fmt::format("layers.{}", drawn.args().n_layers - 1);
      set("lora.target_modules", pick<std::string>({"", "", "wq,wv", "wo,w2", last_block}));
    } else if (!chance(4)) {
      set("training.frozen_modules", pick({"tok_embeddings", "tok_embeddings,layers.0", "attention,norm",
                                           "feed_forward,tok_embeddings"}));
    }
    if (chance(3)) set("training.dataset_mixture", "1:a,1:b,1:c");
    drawn.flags = flags_;
    drawn.has_examples = !chance(4);
    return drawn;
  }

  // Any of the above, for three steps of any optimizer with any types of state, on slow and uneven streams.
  TestJob optimizer_job() {
    TestJob drawn = chance(3) ? tuning_job() : job_with_validation_sizes();
    set("optimizer.name", pick({"Adam", "AdamW", "Muon", "Muon"}));
    set("training.dtype", pick({"float32", "bfloat16"}));
    set("optimizer.state_dtype", pick({"float32", "bfloat16"}));
    set("validation.enable", chance(3));
    drawn.flags = flags_;
    drawn.steps = 3;
    drawn.delay_seed = pp_ == 1 && chance(8) ? random_() : 0;
    return drawn;
  }

 private:
  void choose_mesh() {
    do {
      replicas_ = pick({1, 1, 2, 3});
      shards_ = pick({1, 1, 2, 3, 5});
      cp_ = pick({1, 1, 2, 3});
      tp_ = pick({1, 2, 2, 3, 4});
    } while (pp_ * replicas_ * shards_ * cp_ * tp_ > 8);
    set("parallelism.data_parallel_replicate_degree", replicas_);
    set("parallelism.context_parallel_degree", cp_);
    set("parallelism.tensor_parallel_degree", tp_);
  }

  void choose_schedule() {
    set("parallelism.pipeline_parallel_degree", pp_);
    microbatches_ = pick({1, 2, 3, 5, 7});
    set("parallelism.pipeline_parallel_microbatches", microbatches_);
    if (chance(4)) {
      stages_ = pp_ + pick({0, 1, 3});
      set("parallelism.pipeline_parallel_schedule_csv", write_file(folder_, "schedule.csv", random_table()));
      return;
    }
    const NamedSchedule& named = named_schedules()[random_() % named_schedules().size()];
    set("parallelism.pipeline_parallel_schedule", named.name);
    stages_ = pp_ * named.default_stages_per_rank;
  }

  // Stages on any ranks, whole and split backward passes mixed, in any order that the inputs allow.
  std::string random_table() {
    std::vector<int> rank_of(stages_);
    for (int stage = 0; stage < stages_; ++stage) rank_of[stage] = stage < pp_ ? stage : random_() % pp_;
    std::ranges::shuffle(rank_of, random_);
    const auto backward = [&](int stage, int microbatch) {
      return Action{pick({ActionKind::kBackward, ActionKind::kInputGradient}), stage, microbatch};
    };
    std::vector<Action> ready;
    for (int microbatch = 0; microbatch < microbatches_; ++microbatch)
      ready.push_back({ActionKind::kForward, 0, microbatch});
    std::vector<std::string> lines(pp_);
    while (!ready.empty()) {
      std::swap(ready[random_() % ready.size()], ready.back());
      const auto [kind, stage, microbatch] = ready.back();
      lines[rank_of[stage]] += describe(ready.back()) + ",";
      ready.pop_back();
      if (kind == ActionKind::kForward) {
        ready.push_back(stage + 1 < stages_ ? Action{kind, stage + 1, microbatch}
                                            : backward(stage, microbatch));
      } else if (kind != ActionKind::kWeightGradient && stage > 0) {
        ready.push_back(backward(stage - 1, microbatch));
      }
      if (kind == ActionKind::kInputGradient)
        ready.push_back({ActionKind::kWeightGradient, stage, microbatch});
    }
    std::string table;
    for (const std::string& line : lines) table += line + "\n";
    return table;
  }

  // Half of the jobs are in float32, where the smallest slip shows.
  void choose_precision() {
    if (chance(2)) return;
    float8_ = !chance(3);
    bfloat16_ = !float8_ || chance(2);
    if (bfloat16_) set("training.mixed_precision_param", "bfloat16");
    if (!float8_) return;
    set("float8.enable_float8_linear", true);
    if (chance(3)) {
      set("float8.recipe_name", pick({"rowwise", "rowwise_with_gw_hp"}));
      return;
    }
    set("float8.enable_fsdp_float8_all_gather", chance(2));
    set("float8.precompute_float8_dynamic_scale_for_fsdp", chance(2));
    for (const char* operand : {"input", "weight", "grad_output"}) {
      set(fmt::format("float8.scaling_type_{}", operand), pick({"dynamic", "delayed"}));
    }
  }

  void choose_model() {
    const int kv_heads = tp_ * pick({1, 2});
    set("model.n_kv_heads", kv_heads);
    set("model.n_heads", kv_heads * pick({1, 2}));
    set("model.head_dim", float8_ ? pick({8, 16}) : pick({2, 6, 8}));
    set("model.dim", float8_ || bfloat16_ ? 32 : pick({7, 12, 19}));
    set("model.ffn_dim", float8_ ? pick({32, 48}) : pick({5, 16, 23}));
    set("model.vocab_size", pick({5, 24, 31}));
    // With the fewest, the embedding and the head are stages of their own.
    set("model.n_layers", std::max(stages_ - 2, 1) + pick({0, 1, 2}));
    set("model.tie_embeddings", chance(2));
    set("model.norm_type", pick({"rmsnorm", "rmsnorm", "layernorm", "np_layernorm"}));
    set("model.rope_scaling", pick({"none", "llama3.1"}));
  }

  void choose_recorded_model() {
    const std::string path = recording_->write_config(folder_);
    const ModelArgs recorded = read_hf_config(path);
    flags_ += fmt::format(" {}{}", TestJob::kNoShape, path);
    const int kv_heads = tp_ * pick({1, 2});
    const int heads = kv_heads * (recorded.n_kv_heads < recorded.n_heads ? pick({1, 2}) : 1);
    const int head_dim = float8_ || heads == 1 ? 16 : 8;
    set("model.n_kv_heads", kv_heads);
    set("model.n_heads", heads);
    set("model.head_dim", head_dim);
    set("model.dim", recorded.head_dim > 0 ? 32 : heads * head_dim);
    set("model.ffn_dim", float8_ ? pick({32, 48}) : pick({16, 23}));
    set("model.vocab_size", pick({24, 31}));
    set("model.n_layers", std::max(stages_ - 2, 1) + pick({0, 1, 2}));
    set("model.tie_embeddings", chance(2));
    if (recorded.n_experts > 0) choose_experts(recorded);
  }

  // Rounding moves tokens to other experts, which no tolerance could tell from a fault. So there they take
  // all.
  void choose_experts(const ModelArgs& recorded) {
    int degree = 0;
    do {
      degree = pick({1, 2, 2, 3, 4, 5, 6, 8});
    } while (shards_ * cp_ * tp_ % degree != 0);
    const int experts = degree * (degree > 2 ? pick({1, 2}) : pick({3, 4}));
    set("model.n_experts", experts);
    set("model.experts_per_token", float8_ || bfloat16_ ? experts : pick({1, 2, 2, 3}));
    if (recorded.expert_dim > 0) set("model.expert_dim", float8_ ? 16 : pick({16, 7}));
    set("moe.aux_loss_weight", pick({0.01, 0.5}));
    set("parallelism.expert_parallel_degree", degree);
    set("parallelism.expert_dispatch", pick({"auto", "all_gather", "all_to_all"}));
    set("parallelism.expert_capacity_factor", pick({1.0, 1.5, 2.0}));
  }

  void choose_batch() {
    const int batch = microbatches_ * (microbatches_ > 1 ? pick({1, 2}) : pick({1, 2, 3}));
    set("training.seq_len", 2 * cp_ * tp_ * (cp_ * tp_ > 3 ? 1 : pick({3, 5})));
    set("training.batch_size", batch);
    set("training.global_batch_size", batch * replicas_ * shards_ * pick({1, 1, 2, 3}));
  }

  void choose_features() {
    set("training.compile", chance(2));
    set("training.document_masking", chance(3));
    set("training.loss_chunk_tokens", pick({0, 3, 8}));
    set("activation_checkpoint.mode", pick({"none", "full", "selective", "auto"}));
    set("activation_checkpoint.selective_ac_option", pick({"op", "2"}));
    set("parallelism.enable_async_tensor_parallel", chance(2));
    set("parallelism.enable_loss_parallel", !chance(3));
    set("parallelism.context_parallel_load_balancer", pick({"headtail", "headtail", "none"}));
    set("parallelism.fsdp_reshard_after_forward", pick({"default", "always", "never"}));
    set("parallelism.fsdp_prefetch", !chance(4));
    set("compile.fold_adds", !chance(4));
  }

  bool chance(uint32_t one_in) { return random_() % one_in == 0; }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  template <typename T>
  void set(const std::string& option, const T& value) {
    flags_ += fmt::format(" --{}={}", option, value);
  }

  std::mt19937 random_;
  const Recording* recording_;
  TemporaryFolder folder_;
  std::string flags_;
  int pp_;
  int stages_ = 1;
  int microbatches_ = 1;
  int replicas_ = 1;
  int shards_ = 1;
  int cp_ = 1;
  int tp_ = 1;
  bool float8_ = false;
  bool bfloat16_ = false;
};

inline int count_draws(int usual) {
  const char* draws = std::getenv("TITAN_TEST_DRAWS");
  return draws != nullptr ? std::stoi(draws) : usual;
}

}  // namespace titan::testing
