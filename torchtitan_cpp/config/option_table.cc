// The one table of options. The TOML reader, the flags, --help, `titan config`, docs/configuration.md and
// review_options all come from it. Defaults are in job_config.h; spellings that need more than a rename are
// in spellings.cc.
#include <cmath>
#include <initializer_list>

#include "torchtitan_cpp/config/option.h"

namespace titan::options {
namespace {

// Small enough that the product of two counts fits in 64 bits.
constexpr double kLargestCount = 2147483647;

constexpr Rule kAny;
constexpr Rule kPath{.is_path = true};
constexpr Rule kCount{"from 1 to 2^31 - 1", [](double x) { return x >= 1 && x <= kLargestCount; }};
constexpr Rule kCountOrZero{"from 0 to 2^31 - 1", [](double x) { return x >= 0 && x <= kLargestCount; }};
constexpr Rule kCountOrAuto{"-1, or from 1 to 2^31 - 1", [](double x) { return x == -1 || kCount.holds(x); }};
constexpr Rule kStepOrAuto{"-1 or more", [](double x) { return x >= -1; }};
constexpr Rule kNotNegative{"0 or more", [](double x) { return x >= 0 && std::isfinite(x); }};
constexpr Rule kPositive{"above 0", [](double x) { return x > 0 && std::isfinite(x); }};
constexpr Rule kPositiveOrInfinite{"above 0, or inf", [](double x) { return x > 0; }};
constexpr Rule kOneOrMore{"1 or more, or inf", [](double x) { return x >= 1; }};
constexpr Rule kFraction{"from 0 to 1", [](double x) { return x >= 0 && x <= 1; }};
constexpr Rule kDecay{"at least 0 and below 1", [](double x) { return x >= 0 && x < 1; }};
constexpr Rule kOpOrCount{"a positive integer", kCount.holds, "op"};

constexpr Rule one_of(std::string_view choices) { return {.choices = choices}; }

class Table {
 public:
  void add(std::initializer_list<Option> rows) { add_under("", rows); }

  // Rows that matter only while the option `feature` is on.
  void add_under(std::string_view feature, std::initializer_list<Option> rows) {
    for (const Option& row : rows) rows_.emplace_back(row).feature = feature;
  }

  std::vector<Option> take() { return std::move(rows_); }

 private:
  std::vector<Option> rows_;
};

// An option's name is the path of its member, so the two cannot drift apart.
#define MEMBER(path) #path, &c.path  // NOLINT(bugprone-macro-parentheses)

// An option that no code reads has no member. Its row gives the name and the default.
template <typename T>
T* unused_option(JobConfig& config, const char* name, const T& default_value) {
  return &std::get<T>(config.unused.try_emplace(name, default_value).first->second);
}
#define UNUSED(name, default_value) name, unused_option(c, name, default_value)

// Each row: member, status, help, then optionally the rule and the aliases.
// clang-format off

void add_job(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(job.config_file), kWorks, "The TOML file to read. A flag only.", kPath},
    {MEMBER(job.dump_folder), kWorks, "Where the job writes its files.", kPath},
    {MEMBER(job.description), kWorks, "A line for the log."},
    {MEMBER(job.device), kWorks, "Where to compute. auto takes CUDA where a GPU is visible, else the CPU.",
     one_of("auto cuda cpu")},
    {MEMBER(job.ignore_unknown_keys), kWorks,
     "Pass over keys and flags that are not options, such as a fork's, with a warning instead of a refusal."},
    {MEMBER(job.print_config), kWorks, "Log the resolved config.", kAny, "job.print_args"},
    {MEMBER(job.save_config_file), kWorks, "Write the resolved config as JSON to this file, under the dump folder.",
     kPath, "job.save_config_folder"},
    {UNUSED("job.use_for_integration_test", false), kNoEffect,
     "It marks a file for torchtitan's own test runner."},
    {UNUSED("job.custom_config_module", std::string()), kNoEffect,
     "It names a Python module, and no Python runs.", kAny,
     "experimental.custom_args_module"},
  });
}

void add_model(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(model.name), kWorks, "The series of flavors, such as llama3 or qwen3; docs/models.md lists them."},
    {MEMBER(model.flavor), kWorks, "The shape within that series, such as debugmodel or 8B."},
    {MEMBER(model.config_path), kWorks,
     "A Hugging Face config.json, its folder or its hub id. Gives the family and the shape, instead of the flavor.", kPath},
    {MEMBER(model.tokenizer_path), kWorks, "A tokenizer.json, tiktoken or SentencePiece file, or a folder or hub id with one. "
     "Empty: that of the starting weights, or else the built-in byte tokenizer.", kPath, "model.hf_assets_path"},
    {MEMBER(model.chat_template), kWorks, "A file with the Jinja template for conversations. Empty: the tokenizer's.", kPath},
    {MEMBER(model.norm_type), kWorks, "Replaces RMSNorm, in a family that has it. np_layernorm has no weight. "
     "compiled_rmsnorm and fused_rmsnorm mean rmsnorm.", one_of("rmsnorm=compiled_rmsnorm=fused_rmsnorm layernorm np_layernorm")},
    {MEMBER(model.dim), kWorks, "Overrides the width of the residual stream.", kCount},
    {MEMBER(model.n_layers), kWorks, "Overrides the number of blocks.", kCount},
    {MEMBER(model.n_heads), kWorks, "Overrides the number of query heads.", kCount},
    {MEMBER(model.n_kv_heads), kWorks, "Overrides the number of key and value heads.", kCount},
    {MEMBER(model.head_dim), kWorks, "Overrides the width of a head, otherwise dim / n_heads.", kCount},
    {MEMBER(model.ffn_dim), kWorks, "Overrides the hidden width of the feed-forward layers.", kCount},
    {MEMBER(model.vocab_size), kWorks, "Overrides the vocabulary. At least the tokenizer's.", kCount},
    {MEMBER(model.rope_theta), kWorks, "Overrides the base of the RoPE frequencies.", kPositive},
    {MEMBER(model.rope_scaling), kWorks, "Overrides the scaling of the RoPE frequencies. Of the flavors, only llama3's 1B and 3B have any: llama3.2.",
     one_of("none llama3.1=llama3 llama3.2")},
    {MEMBER(model.norm_eps), kWorks, "Overrides the epsilon of the normalization.", kPositive},
    {MEMBER(model.tie_embeddings), kWorks, "Overrides whether the output layer shares the embedding table."},
    {MEMBER(model.sliding_window), kWorks, "Overrides how many tokens a query sees, its own included, in a family "
     "that has a window. 0 is no limit.", kCountOrZero},
    {MEMBER(model.max_positions), kWorks, "Overrides the rows of a learned table of positions, in a family that has one.",
     kCount},
    {MEMBER(model.n_experts), kWorks, "Overrides the number of experts in a layer, in a family that has them.", kCount},
    {MEMBER(model.experts_per_token), kWorks, "Overrides how many of them each token goes to.", kCount},
    {MEMBER(model.expert_dim), kWorks, "Overrides an expert's hidden width, in a family where that is not ffn_dim.", kCount},
    {UNUSED("model.use_flex_attn", false), kNoEffect,
     "The backend chooses the attention kernel."},
    {UNUSED("model.print_after_conversion", false), kNoEffect,
     "There are no modules to print; see debug.dump_programs."},
  });
}

void add_optimizer(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(optimizer.name), kWorks, "Adam adds the weight decay to the gradient; AdamW decouples it. Muon "
     "orthogonalises the updates of the blocks' matrices, and leaves the rest to AdamW.", one_of("Adam AdamW Muon")},
    {MEMBER(optimizer.lr), kWorks, "The peak learning rate.", kNotNegative},
    {MEMBER(optimizer.beta1), kWorks, "Decay of the first moment.", kDecay},
    {MEMBER(optimizer.beta2), kWorks, "Decay of the second moment.", kDecay},
    {MEMBER(optimizer.eps), kWorks, "Added to the denominator.", kPositive},
    {MEMBER(optimizer.momentum), kWorks, "Decay of Muon's momentum.", kDecay},
    {MEMBER(optimizer.weight_decay), kWorks, "Applies to every parameter that is not exempt.", kNotNegative},
    {MEMBER(optimizer.no_weight_decay), kWorks, "What is exempt from weight decay. embeddings is the input tables, "
     "and the output layer only if it is tied. A norm's bias counts under both norms and biases.",
     one_of("norms embeddings biases")},
    {MEMBER(optimizer.state_dtype), kWorks, "The type of the moments, otherwise training.dtype. bfloat16 is rounded "
     "stochastically.", one_of("float32 bfloat16")},
    {UNUSED("optimizer.fused", false), kNoEffect,
     "The optimizer is always one fused pass."},
    {MEMBER(optimizer.early_step_in_backward), kWorks, "Update each block as soon as its gradient is complete, so "
     "that gradients need not be kept. Needs training.max_norm = inf."},

    {MEMBER(lr_scheduler.warmup_formula), kWorks, "The rate at warm-up step s of W: s / (W + 1) for 2024, "
     "s / W for v0.1.0.", one_of("2024 v0.1.0")},
    {MEMBER(lr_scheduler.total_steps), kWorks, "The length of the schedule, otherwise training.steps.", kCount},
    {MEMBER(lr_scheduler.decay_ratio), kWorks,
     "The final share of the schedule that decays, otherwise all that follows the warm-up.", kFraction},
    {MEMBER(lr_scheduler.decay_type), kWorks, "The shape of the decay.", one_of("linear sqrt cosine")},
    {MEMBER(lr_scheduler.min_lr_factor), kWorks, "The floor of the decay, as a share of optimizer.lr.", kFraction,
     "lr_scheduler.lr_min"},
  });
}

void add_training(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(training.dataset), kWorks,
     "builtin (this project's docs and source), c4 or c4_validation (downloaded), or torchtitan's c4_test or c4_mini. "
     "Any other name needs training.dataset_path."},
    {MEMBER(training.dataset_path), kWorks,
     "A file, folder or glob. When set it is what is read, whatever training.dataset says.", kPath},
    {MEMBER(training.dataset_mixture), kWorks, "Corpora to mix instead, each as \"WEIGHT:PATH\". A corpus's share "
     "of the samples is its weight over the sum."},
    {MEMBER(training.dataset_split), kWorks,
     "The split to read of a folder that has several. all reads every file, copies and held-out data included."},
    {MEMBER(training.dataset_format), kWorks, "What the records are. auto takes one with the text field as a document, "
     "and tells the others by their fields.", one_of("auto text chat completion alpaca tokenized")},
    {MEMBER(training.text_field), kWorks, "The JSON member or the column that holds a document; dots go deeper."},
    {MEMBER(training.token_dtype), kWorks, "The type of the ids in token files that have no header.",
     one_of("uint8 uint16 int16 uint32 int32 int64")},
    {MEMBER(training.special_tokens), kWorks, "Whether a special token's text in a document becomes that token. Unset: "
     "yes in fine-tuning examples. In documents only the markers of the starting model's chat template do, and EOS in a plain "
     "text file, where it ends a document."},
    {MEMBER(training.token_cache_dir), kWorks,
     "Where tokenized text is kept, for all ranks and runs. Empty: under XDG_CACHE_HOME.", kPath},
    {MEMBER(training.shuffle), kWorks, "Permute the files, and the samples within windows, by seed and epoch."},
    {MEMBER(training.packing), kWorks, "Whole examples share a sequence, each with its own attention. false pads one to each."},
    {MEMBER(training.batch_size), kWorks, "Sequences in one pass of one data-parallel rank.", kCount,
     "training.local_batch_size"},
    {MEMBER(training.global_batch_size), kWorks, "Sequences per step. Above batch_size x the data-parallel ranks, "
     "gradients accumulate; -1 is exactly that product.", kCountOrAuto},
    {MEMBER(training.seq_len), kWorks, "Tokens per sequence.", kCount},
    {MEMBER(training.steps), kWorks, "Optimizer steps.", kCount},
    {MEMBER(training.epochs), kWorks, "Passes over the data. When set it decides the number of steps.", kPositive},
    {MEMBER(training.frozen_modules), kWorks, "Modules that do not train, by our names or Hugging Face's, such as "
     "tok_embeddings, layers.0 or mlp."},
    {MEMBER(training.warmup_steps), kWorks, "Steps of linear warm-up.", kCountOrZero, "lr_scheduler.warmup_steps"},
    {MEMBER(training.max_norm), kWorks, "Clip the norm of the whole gradient to this. inf turns clipping off.",
     kPositiveOrInfinite},
    {MEMBER(training.mixed_precision_param), kWorks,
     "The type of weights and activations in forward and backward, under every layout.", one_of("bfloat16 float32")},
    {MEMBER(training.mixed_precision_reduce), kWorks, "The type in which data-parallel gradients travel. Each "
     "rank adds them to its shards in float32.", one_of("float32 bfloat16")},
    {MEMBER(training.dtype), kWorks, "The type in which weights, gradients and moments are kept. bfloat16 is "
     "rounded stochastically.", one_of("float32 bfloat16")},
    {MEMBER(training.compile), kWorks, "Fuse each block into generated kernels.", kAny, "compile.enable"},
    {MEMBER(training.loss_chunk_tokens), kWorks, "Tokens whose logits exist at once. 0 chooses.", kCountOrZero},
    {MEMBER(training.document_masking), kWorks, "Keep attention inside each document."},
    {MEMBER(training.enable_cpu_offload), kWorks, "Keep master weights, gradients and optimizer state in pinned "
     "host memory. It changes no bit."},
    {UNUSED("training.gc_freq", int64_t{50}), kNoEffect,
     "There is no garbage collector."},
    {UNUSED("training.gc_debug", false), kNoEffect,
     "There is no garbage collector."},
    {UNUSED("training.dataloader.num_workers", int64_t{0}), kNoEffect,
     "The loader sizes its own threads.", kCountOrZero},
    {UNUSED("training.dataloader.persistent_workers", false), kNoEffect,
     "The loader has no worker processes."},
    {UNUSED("training.dataloader.pin_memory", false), kNoEffect,
     "The backend manages transfers to the device."},
    {UNUSED("training.dataloader.prefetch_factor", std::optional<int64_t>()), kNoEffect,
     "The loader always reads ahead.", kCount},
  });
  table.add_under("training.document_masking", {
    {MEMBER(training.max_documents_per_sequence), kWorks, "Room for documents in one sequence. 0 chooses.",
     kCountOrZero},
  });
}

void add_lora(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(lora.rank), kWorks, "Above 0, freezes the model and trains low-rank adapters.", kCountOrZero},
    {MEMBER(lora.alpha), kWorks, "An adapter's result is scaled by alpha / rank. Unset: twice the rank.", kPositive},
    {MEMBER(lora.target_modules), kWorks, "The linear layers to adapt, by PEFT's names (q_proj) or ours (wq). Empty: all "
     "those of the blocks."},
    {MEMBER(lora.adapter_path), kWorks, "A PEFT folder to start from. It gives the three options above.", kPath},
  });
}

void add_moe(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(moe.aux_loss_weight), kWorks, "The weight of the loss that balances the experts' loads. Unset: the model's "
     "router_aux_loss_coef.", kNotNegative},
  });
}

void add_parallelism(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(parallelism.data_parallel_shard_degree), kWorks,
     "Ranks that share one copy of the model (FSDP). -1 takes the remaining ranks.", kCountOrAuto,
     "training.data_parallel_shard_degree"},
    {MEMBER(parallelism.data_parallel_replicate_degree), kWorks,
     "Copies of the model: DDP alone, HSDP with sharding. -1 takes the remaining ranks.", kCountOrAuto,
     "training.data_parallel_replicate_degree"},
    {MEMBER(parallelism.fsdp_prefetch), kWorks, "Gather the next block's weights while this one computes."},
    {MEMBER(parallelism.fsdp_reshard_after_forward), kWorks,
     "Whether gathered weights are freed after each pass. never gathers them once a step, and so does default where "
     "memory allows.", one_of("default always never"), "training.fsdp_reshard_after_forward"},
    {MEMBER(parallelism.fsdp_reduce_embedding_once), kWorks, "Under accumulation, keep the embedding's whole gradient "
     "and reduce it once a step. Unset: yes, unless the job fits in no other way."},
    {MEMBER(parallelism.tensor_parallel_degree), kWorks, "Ranks that split each layer.", kCount,
     "training.tensor_parallel_degree training.sequence_parallel_degree"},
    {MEMBER(parallelism.context_parallel_degree), kWorks, "Ranks that split each sequence.", kCount,
     "experimental.context_parallel_degree"},
    {MEMBER(parallelism.expert_parallel_degree), kWorks, "Ranks that split the experts. They are among those of "
     "dp_shard, cp and tp, so the job needs no more.", kCount, "experimental.expert_parallel_degree"},
    {UNUSED("parallelism.expert_tensor_parallel_degree", int64_t{1}), kRefused,
     "Each expert is multiplied whole, on one rank.", kCount},
    {MEMBER(parallelism.pipeline_parallel_degree), kWorks, "Ranks that split the layers into stages.", kCount,
     "experimental.pipeline_parallel_degree training.pipeline_parallel_degree"},
    {UNUSED("parallelism.enable_compiled_autograd", false), kNoEffect,
     "The backward pass is always built ahead of time.",
     kAny, "experimental.enable_compiled_autograd"},
  });
  table.add_under("parallelism.tensor_parallel_degree", {
    {MEMBER(parallelism.enable_loss_parallel), kWorks, "Compute the loss on logits that stay split.", kAny,
     "training.enable_loss_parallel !training.disable_loss_parallel !parallelism.disable_loss_parallel"},
    {MEMBER(parallelism.enable_async_tensor_parallel), kWorks,
     "Overlap tensor-parallel collectives with their matrix products.", kAny,
     "experimental.enable_async_tensor_parallel"},
  });
  table.add_under("parallelism.context_parallel_degree", {
    {UNUSED("parallelism.context_parallel_rotate_method", std::string("allgather")), kNoEffect,
     "Keys and values are always all-gathered.",
     one_of("allgather alltoall"), "experimental.context_parallel_rotate_method"},
    {MEMBER(parallelism.context_parallel_load_balancer), kWorks,
     "headtail evens out the causal work, and stands in for ptrr; none gives each rank one run of positions.",
     one_of("headtail ptrr none")},
  });
  table.add_under("parallelism.expert_parallel_degree", {
    {MEMBER(parallelism.expert_dispatch), kWorks, "How tokens reach their experts. auto takes the way with fewer rows.",
     one_of("auto all_gather all_to_all")},
    {MEMBER(parallelism.expert_capacity_factor), kWorks, "An all-to-all's room, as a multiple of an even load. A step "
     "that needs more runs again; no token is dropped.", kOneOrMore},
  });
  table.add_under("parallelism.pipeline_parallel_degree", {
    {MEMBER(parallelism.pipeline_parallel_schedule), kWorks, "The order of microbatches and stages; dual_pipe_v is "
     "refused. csv (PipelineScheduleSingle, PipelineScheduleMulti) needs the file below.",
     one_of("1f1b gpipe interleaved_1f1b flexible_interleaved_1f1b interleaved_zero_bubble zbv_zero_bubble "
            "looped_bfs dual_pipe_v csv=PipelineScheduleSingle=PipelineScheduleMulti"),
     "experimental.pipeline_parallel_schedule"},
    {MEMBER(parallelism.pipeline_parallel_schedule_csv), kWorks, "A file with a schedule of your own.", kAny,
     "experimental.pipeline_parallel_schedule_csv"},
    {MEMBER(parallelism.pipeline_parallel_microbatches), kWorks, "Microbatches per batch.", kCount,
     "experimental.pipeline_parallel_microbatches"},
    {MEMBER(parallelism.pipeline_parallel_microbatch_size), kWorks, "Sequences per microbatch. 1 if nothing gives their count.", kCount},
    {MEMBER(parallelism.pipeline_parallel_split_points), kWorks,
     "The first layer of each stage after the first, such as layers.4.", kAny,
     "experimental.pipeline_parallel_split_points"},
    {UNUSED("parallelism.pipeline_parallel_split_mode", std::string("manual")), kNoEffect,
     "Stages are always cut between blocks.",
     one_of("manual tracer"), "experimental.pipeline_parallel_split_mode"},
    {MEMBER(parallelism.module_fqns_per_model_part), kWorks, "The modules of each stage."},
    {MEMBER(parallelism.pipeline_parallel_layers_per_stage), kWorks, "Layers per stage, from which the number of stages follows.", kCount},
    {MEMBER(parallelism.pipeline_parallel_first_stage_less_layers), kWorks,
     "How many layers the embedding counts as. Unset: its estimated cost, or 1 with layers per stage.", kCountOrZero},
    {MEMBER(parallelism.pipeline_parallel_last_stage_less_layers), kWorks,
     "How many layers the output counts as. Unset: its estimated cost, or 1 with layers per stage.", kCountOrZero},
  });
}

void add_activation_checkpoint(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(activation_checkpoint.mode), kWorks,
     "What the backward pass recomputes instead of keeping. auto is the least that fits the device. Giving "
     "selective_ac_option alone means selective.", one_of("auto none full selective memory_budget")},
    {MEMBER(activation_checkpoint.selective_ac_option), kWorks,
     "In selective mode: op decides operation by operation, and a number N recomputes every Nth block.", kOpOrCount},
    {MEMBER(activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns), kWorks, "Under op, always "
     "recompute the linear layers whose names contain one of these, and those of the same shape in their block."},
    {MEMBER(activation_checkpoint.offload), kWorks, "Let saved activations wait in pinned host memory. It changes no "
     "bit."},
    {MEMBER(activation_checkpoint.memory_budget), kWorks, "In memory_budget mode: the activation memory to use, from "
     "0, that of full, to 1, that of none.", kFraction},
    {UNUSED("activation_checkpoint.visualize_memory_budget_pareto", false), kNoEffect,
     "titan plan shows the memory and time of any budget."},
    {UNUSED("activation_checkpoint.early_stop", false), kNoEffect,
     "Only what the backward pass needs is recomputed."},
    {UNUSED("activation_checkpoint.preserve_rng_state", true), kNoEffect,
     "A forward pass draws no random numbers."},
    {UNUSED("activation_checkpoint.determinism_check", std::string("default")), kNoEffect,
     "Recomputed values are always bit-identical."},
    {UNUSED("activation_checkpoint.debug", false), kNoEffect,
     "debug.dump_programs shows what is recomputed."},
  });
}

void add_compile(Table& table, JobConfig& c) {
  table.add_under("training.compile", {
    {MEMBER(compile.components), kWorks, "What to compile. model is the blocks; loss includes the final norm and "
     "the output layer.", one_of("model embedding loss")},
    {MEMBER(compile.backend), kWorks, "kernels generates code (inductor is another name for it); cudagraphs "
     "replays the step as a CUDA graph; aot_eager and eager run the passes alone.",
     one_of("kernels=inductor cudagraphs aot_eager eager")},
    {MEMBER(compile.dump_source), kWorks, "Write the generated source under the dump folder."},
    {MEMBER(compile.fall_back), kWorks, "Run uncompiled if compiling fails, instead of stopping."},
  });
  table.add({
    {MEMBER(compile.cache_dir), kWorks, "The cache of generated kernels. Empty: under XDG_CACHE_HOME.", kPath},
    {MEMBER(compile.fold_adds), kWorks, "Add residuals and gradients inside the matmul that makes a term, which "
     "rounds once less. It applies to eager jobs too."},
  });
}

void add_float8(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(float8.enable_float8_linear), kWorks, "Run every linear layer but the output in float8.", kAny,
     "training.enable_float8_linear training.enable_fp8_linear"},
  });
  table.add_under("float8.enable_float8_linear", {
    {MEMBER(float8.include_output), kWorks, "Run the output layer in float8 too, at some risk to the model's quality."},
    {MEMBER(float8.enable_fsdp_float8_all_gather), kWorks,
     "Gather weights as one byte each. Unset: yes, with tensorwise scaling.", kAny,
     "training.enable_fsdp_float8_all_gather training.enable_fsdp_fp8_all_gather"},
    {MEMBER(float8.precompute_float8_dynamic_scale_for_fsdp), kWorks,
     "Make all weight scales with one all-reduce after each step. Unset: yes.", kAny,
     "training.precompute_float8_dynamic_scale_for_fsdp"},
    {MEMBER(float8.recipe_name), kWorks, "One scale per tensor, or per row.",
     one_of("tensorwise rowwise rowwise_with_gw_hp")},
    {MEMBER(float8.scaling_type_input), kWorks, "Scale inputs by their own maximum, or by earlier steps'.",
     one_of("dynamic delayed"), "training.float8_scaling_type_input"},
    {MEMBER(float8.scaling_type_weight), kWorks, "The same for weights.", one_of("dynamic delayed"),
     "training.float8_scaling_type_weight"},
    {MEMBER(float8.scaling_type_grad_output), kWorks, "The same for gradients.", one_of("dynamic delayed"),
     "training.float8_scaling_type_grad_output"},
    {MEMBER(float8.filter_fqns), kWorks, "Leave out the linear layers whose names contain one of these."},
    {MEMBER(float8.emulate), kWorks, "Allow float8 arithmetic on a GPU that has no float8 hardware."},
    {UNUSED("float8.force_recompute_fp8_weight_in_bwd", false), kNoEffect,
     "It steers PyTorch's compiler."},
  });
  table.add({
    {UNUSED("mx.enable", false), kRefused,
     "There is no MXFP8, the mx entry of model.converters; [float8] has the other recipes."},
  });
  table.add_under("mx.enable", {
    {UNUSED("mx.recipe_name", std::string("mxfp8_cublas")), kRefused,
     "The MXFP8 recipe."},
    {UNUSED("mx.filter_fqns", List{"output"}), kRefused,
     "Linear layers to leave out."},
    {UNUSED("mx.mxfp8_dim1_cast_kernel_choice", std::string("triton")), kNoEffect,
     "It names one of PyTorch's kernels.",
     one_of("triton cuda torch")},
  });
}

void add_checkpoint(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(checkpoint.initial_load_path), kWorks,
     "Starting weights, with their shape, settings and tokenizer: a Hugging Face folder or hub id, or a checkpoint. "
     "Ignored once the run has a checkpoint of its own.",
     kPath},
    {MEMBER(checkpoint.base_path), kWorks, "Where the model now is that holds the frozen weights of a checkpoint. "
     "Empty: where it was.", kPath},
    {MEMBER(checkpoint.initial_load_in_hf), kWorks,
     "Without initial_load_path, take the starting weights from the folder model.tokenizer_path."},
    {MEMBER(checkpoint.enable_checkpoint), kWorks, "true: save checkpoints, and resume the run in the folder. false: do neither. "
     "Unset: save, and resume only an unfinished run with the same settings; any other is moved into a subfolder.", kAny,
     "checkpoint.enable"},
    {MEMBER(checkpoint.allow_changes), kWorks, "Changes to accept that would be refused. Each such refusal names its own.",
     one_of("tokenizer seed data load_step exclude_from_loading")},
    {MEMBER(checkpoint.create_seed_checkpoint), kWorks, "Save step 0 and stop."},
  });
  table.add_under("checkpoint.initial_load_path", {
    {MEMBER(checkpoint.initial_load_model_only), kWorks, "Take only the weights from the initial checkpoint.",
     kAny, "checkpoint.initial_load_model_weights_only"},
    {UNUSED("checkpoint.initial_load_in_hf_quantized", false), kRefused,
     "Quantized weights cannot be loaded."},
  });
  table.add_under("checkpoint.enable_checkpoint", {
    {MEMBER(checkpoint.folder), kWorks, "Where checkpoints go, under the dump folder.", kPath,
     "training.checkpoint_folder"},
    {MEMBER(checkpoint.interval_type), kWorks, "The unit of the interval.", one_of("steps seconds"),
     "training.checkpoint_interval_type"},
    {MEMBER(checkpoint.interval), kWorks, "The time between checkpoints. While enable_checkpoint is unset, the default is 1800 seconds.", kCount, "training.checkpoint_interval"},
    {MEMBER(checkpoint.keep_latest_k), kWorks, "Delete all but this many checkpoints. 0 keeps all. While enable_checkpoint is unset, the default is 2.", kCountOrZero},
    {MEMBER(checkpoint.keep_every), kWorks, "Save every Nth step too, and never delete those. 0 is off.", kCountOrZero},
    {MEMBER(checkpoint.async_mode), kWorks,
     "Whether training goes on during a save. Both async modes copy the state to pinned memory.",
     one_of("disabled async async_with_pinned_mem")},
    {MEMBER(checkpoint.model_weights_only), kWorks, "After the last step, also save the weights alone, as step-N-weights.",
     kAny, "checkpoint.last_save_model_weights_only checkpoint.last_save_model_only"},
    {MEMBER(checkpoint.export_dtype), kWorks, "The type of exported weights.", one_of("float32 bfloat16 float16")},
    {MEMBER(checkpoint.last_save_in_hf), kWorks, "After the last step, also write a Hugging Face folder, step-N-hf.",
     kAny, "checkpoint.last_save_in_safetensors_format"},
    {MEMBER(checkpoint.enable_first_step_checkpoint), kWorks, "Save after step 1 as well."},
    {MEMBER(checkpoint.load_step), kWorks, "The step to go back to, once. -1 is the newest.", kStepOrAuto},
    {MEMBER(checkpoint.load_only), kWorks, "Load, but never save."},
    {MEMBER(checkpoint.exclude_from_loading), kWorks, "Parts of a checkpoint to start afresh, once.",
     one_of("optimizer lr_scheduler dataloader float8")},
    {MEMBER(checkpoint.skip_samples), kWorks,
     "Samples for the run to skip, in all. A resume skips those that its checkpoint has not.", kCountOrZero},
  });
}

void add_validation(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(validation.enable), kWorks, "Measure the loss on held-out data during training.", kAny,
     "validation.enabled"},
  });
  table.add_under("validation.enable", {
    {MEMBER(validation.dataset), kWorks, "The name of the held-out data, as for training.dataset."},
    {MEMBER(validation.dataset_path), kWorks,
     "A file, folder or glob. When set it is what is read, whatever validation.dataset says.", kPath},
    {MEMBER(validation.datasets), kWorks, "More sets, each as \"NAME:PATH\", with a loss of its own. With these, "
     "validation.dataset is read only if it is not the default."},
    {MEMBER(validation.local_batch_size), kWorks, "Sequences in one batch of one data-parallel rank.", kCount},
    {MEMBER(validation.seq_len), kWorks, "Tokens per sequence. Unless it is given, training.seq_len.", kCount},
    {MEMBER(validation.freq), kWorks, "Steps between validations. The starting weights, the first step and the last have one too.", kCount},
    {MEMBER(validation.steps), kWorks, "A validation reads at most this many times local_batch_size sequences, on any number of ranks. "
     "-1 reads the data once.",
     kCountOrAuto},
    {UNUSED("validation.dataloader.num_workers", int64_t{0}), kNoEffect,
     "The loader sizes its own threads.", kCountOrZero},
    {UNUSED("validation.dataloader.persistent_workers", false), kNoEffect,
     "The loader has no worker processes."},
    {UNUSED("validation.dataloader.pin_memory", false), kNoEffect,
     "The backend manages transfers to the device."},
    {UNUSED("validation.dataloader.prefetch_factor", std::optional<int64_t>()), kNoEffect,
     "The loader always reads ahead.", kCount},
  });
}

void add_metrics(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(metrics.log_freq), kWorks, "Steps between lines of the log and of metrics.jsonl.", kCount},
    {MEMBER(metrics.enable_color_printing), kWorks, "Color the log, on a terminal and unless NO_COLOR is set.", kAny,
     "!metrics.disable_color_printing"},
    {MEMBER(metrics.enable_wandb), kWorks, "Log the config and the metrics to Weights & Biases, which the WANDB_ variables set up."},
    {UNUSED("metrics.disable_logging_from_checkpoint", false), kNoEffect,
     "Nothing but the trainer writes metrics."},
    {MEMBER(metrics.enable_tensorboard), kWorks, "Write TensorBoard files."},
  });
  table.add_under("metrics.enable_tensorboard", {
    {MEMBER(metrics.save_tb_folder), kWorks, "Where they go, under the dump folder.", kPath},
    {MEMBER(metrics.rank_0_only), kWorks, "Only rank 0 writes them.", kAny, "!metrics.save_for_all_ranks"},
  });
}

void add_profiling(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(profiling.enable_profiling), kWorks, "Write each rank's Chrome trace of some steps.", kAny, "profiling.run_profiler"},
    {MEMBER(profiling.enable_memory_snapshot), kWorks, "Write the buffers that a step uses, by name."},
  });
  table.add_under("profiling.enable_profiling", {
    {MEMBER(profiling.save_traces_folder), kWorks, "Where traces go, under the dump folder.", kPath},
    {MEMBER(profiling.profile_freq), kWorks, "Steps between traces.", kCount, "profiling.profile_every_x_iter"},
    {MEMBER(profiling.profiler_active), kWorks, "Steps in each trace.", kCount},
    {UNUSED("profiling.profiler_warmup", int64_t{3}), kNoEffect,
     "A trace needs no warm-up.", kCountOrZero},
  });
  table.add_under("profiling.enable_memory_snapshot", {
    {MEMBER(profiling.save_memory_snapshot_folder), kWorks, "Where snapshots go, under the dump folder.", kPath},
  });
}

void add_comm(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(comm.init_timeout_seconds), kWorks, "How long a rank waits for the others until step 1 ends.", kCount},
    {MEMBER(comm.train_timeout_seconds), kWorks, "How long it waits for them after that.", kCount},
    {MEMBER(comm.trace_buf_size), kWorks, "Finished collectives that the flight recorder keeps; 0 turns it off.", kCountOrZero},
    {MEMBER(comm.save_traces_folder), kWorks, "Where a failed job writes them, under job.dump_folder.", kPath},
    {MEMBER(comm.save_traces_file_prefix), kWorks, "The start of each rank's file name there."},
    {UNUSED("comm.mode", std::string("default")), kRefused,
     "Collectives are always real; titan plan checks a job without running it.",
     one_of("default fake_backend local_tensor")},
  });
}

void add_debugging(Table& table, JobConfig& c) {
  table.add({
    {MEMBER(memory_estimation.enabled), kWorks, "Plan the job, as titan plan does, instead of training.", kAny,
     "memory_estimation.enable estimate.memory"},
  });
  table.add_under("memory_estimation.enabled", {
    {MEMBER(memory_estimation.hardware), kWorks,
     "What to plan for: A100, H100, H200, B200, or a profile's file. Empty: H100, or this host if job.device is cpu.",
     kPath},
    {MEMBER(memory_estimation.disable_fake_mode), kWorks, "Also run one step of one rank, and measure its memory."},
  });
  table.add({
    {MEMBER(debug.seed), kWorks, "Seeds the initial weights and the shuffle.", kNotNegative, "training.seed"},
    {MEMBER(debug.deterministic), kWorks, "On CUDA, use only kernels that repeat bit for bit. CPU runs always do.",
     kAny, "training.deterministic"},
    {UNUSED("debug.deterministic_warn_only", false), kNoEffect,
     "Every operation has a deterministic kernel."},
    {MEMBER(debug.dump_programs), kWorks, "Write each step program as text under the dump folder."},
    {MEMBER(debug.check_kernel_access), kWorks, "Check that kernels touch only the memory that they declare. Slow."},

    {UNUSED("experimental.custom_import", std::string()), kRefused,
     "A Python module can change the model, and no Python runs.", kAny,
     "experimental.custom_model_path"},
    {UNUSED("experimental.torch_spmd", false), kNoEffect,
     "It selects a code path of PyTorch."},
  });
}

// clang-format on
#undef MEMBER
#undef UNUSED

}  // namespace

std::vector<Option> options_of(JobConfig& config) {
  Table table;
  for (const auto add : {add_job, add_model, add_optimizer, add_training, add_lora, add_moe, add_parallelism,
                         add_activation_checkpoint, add_compile, add_float8, add_checkpoint, add_validation,
                         add_metrics, add_profiling, add_comm, add_debugging}) {
    add(table, config);
  }
  return table.take();
}

}  // namespace titan::options
