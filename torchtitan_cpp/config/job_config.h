// Everything a job can be told. The initialisers are the defaults; option_table.cc describes each member.
//
// A string with a fixed set of values holds exactly one of the spellings listed beside it. An empty path is
// unset.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace titan {

struct JobConfig {
  struct Job {
    std::string config_file;
    std::string dump_folder = "./outputs";
    std::string description = "default job";
    std::string device = "auto";  // auto, cuda, cpu
    bool ignore_unknown_keys = false;
    bool print_config = false;
    std::string save_config_file;
  } job;

  struct Model {
    std::string name = "llama3";
    std::string flavor = "debugmodel";
    std::string config_path;
    std::string tokenizer_path;         // empty: the built-in byte tokenizer
    std::string chat_template;          // a file; empty: the tokenizer's
    std::string norm_type = "rmsnorm";  // rmsnorm, layernorm, np_layernorm
    std::optional<int64_t> dim;
    std::optional<int64_t> n_layers;
    std::optional<int64_t> n_heads;
    std::optional<int64_t> n_kv_heads;
    std::optional<int64_t> head_dim;
    std::optional<int64_t> ffn_dim;
    std::optional<int64_t> vocab_size;
    std::optional<double> rope_theta;
    std::optional<std::string> rope_scaling;  // none, llama3.1, llama3.2
    std::optional<double> norm_eps;
    std::optional<bool> tie_embeddings;
    std::optional<int64_t> sliding_window;
    std::optional<int64_t> max_positions;
    std::optional<int64_t> n_experts;
    std::optional<int64_t> experts_per_token;
    std::optional<int64_t> expert_dim;
  } model;

  struct Optimizer {
    std::string name = "AdamW";  // Adam, AdamW, Muon
    double lr = 8e-4;
    double beta1 = 0.9;
    double beta2 = 0.95;
    double eps = 1e-8;
    double momentum = 0.95;
    double weight_decay = 0.1;
    std::vector<std::string> no_weight_decay;  // of norms, embeddings, biases
    std::optional<std::string> state_dtype;    // float32, bfloat16
    bool early_step_in_backward = false;
  } optimizer;

  struct LrScheduler {
    std::string warmup_formula = "2024";  // "2024": step / (warmup + 1); "v0.1.0": step / warmup
    std::optional<int64_t> total_steps;
    std::optional<double> decay_ratio;
    std::string decay_type = "linear";  // linear, sqrt, cosine
    double min_lr_factor = 0.0;
  } lr_scheduler;

  struct Training {
    std::string dataset = "builtin";
    std::string dataset_path;
    std::vector<std::string> dataset_mixture;  // each "WEIGHT:PATH"
    std::string dataset_split = "train";       // or another split's name, or "all"
    std::string dataset_format = "auto";       // auto, text, chat, completion, alpaca, tokenized
    std::string text_field = "text";
    std::optional<std::string> token_dtype;  // uint8, uint16, int16, uint32, int32, int64
    std::optional<bool> special_tokens;
    std::string token_cache_dir;
    bool shuffle = false;
    bool packing = true;
    int64_t batch_size = 8;
    int64_t global_batch_size = -1;  // -1: batch_size x the data-parallel ranks
    int64_t seq_len = 2048;
    int64_t steps = 10000;
    std::optional<double> epochs;
    std::vector<std::string> frozen_modules;
    int64_t warmup_steps = 200;
    double max_norm = 1.0;                           // positive; infinity turns clipping off
    std::string mixed_precision_param = "bfloat16";  // bfloat16, float32
    std::string mixed_precision_reduce = "float32";  // float32, bfloat16
    std::string dtype = "float32";                   // float32, bfloat16
    bool compile = false;
    int64_t loss_chunk_tokens = 0;  // 0: automatic
    bool document_masking = false;
    int64_t max_documents_per_sequence = 0;  // 0: automatic
    bool enable_cpu_offload = false;
  } training;

  struct Lora {
    int64_t rank = 0;  // 0: no adapters
    std::optional<double> alpha;
    std::vector<std::string> target_modules;  // empty: every linear layer of the blocks
    std::string adapter_path;
  } lora;

  struct Moe {
    std::optional<double> aux_loss_weight;
  } moe;

  struct Parallelism {
    int64_t data_parallel_shard_degree = -1;     // -1 takes the remaining ranks
    int64_t data_parallel_replicate_degree = 1;  // likewise; never both
    bool fsdp_prefetch = true;
    std::string fsdp_reshard_after_forward = "default";  // default, always, never
    std::optional<bool> fsdp_reduce_embedding_once;
    int64_t tensor_parallel_degree = 1;
    bool enable_loss_parallel = true;
    bool enable_async_tensor_parallel = false;
    int64_t context_parallel_degree = 1;
    std::string context_parallel_load_balancer = "headtail";  // headtail, ptrr, none
    int64_t expert_parallel_degree = 1;
    std::string expert_dispatch = "auto";  // auto, all_gather, all_to_all
    double expert_capacity_factor = 2;
    int64_t pipeline_parallel_degree = 1;
    // 1f1b, gpipe, interleaved_1f1b, flexible_interleaved_1f1b, interleaved_zero_bubble, zbv_zero_bubble,
    // looped_bfs, dual_pipe_v
    std::string pipeline_parallel_schedule = "1f1b";
    std::string pipeline_parallel_schedule_csv;
    std::optional<int64_t> pipeline_parallel_microbatches;
    std::optional<int64_t> pipeline_parallel_microbatch_size;
    std::vector<std::string> pipeline_parallel_split_points;
    std::vector<std::vector<std::string>> module_fqns_per_model_part;
    std::optional<int64_t> pipeline_parallel_layers_per_stage;
    std::optional<int64_t> pipeline_parallel_first_stage_less_layers;
    std::optional<int64_t> pipeline_parallel_last_stage_less_layers;
  } parallelism;

  struct ActivationCheckpoint {
    std::string mode = "auto";              // auto, none, full, selective, memory_budget
    std::string selective_ac_option = "2";  // "op", or a positive number in decimal
    std::vector<std::string> per_op_sac_force_recompute_mm_shapes_by_fqns = {"moe.router.gate"};
    bool offload = false;
    double memory_budget = 0.5;

    bool is_fitted() const { return mode == "auto" || mode == "memory_budget"; }
  } activation_checkpoint;

  struct Compile {
    std::vector<std::string> components = {"model", "loss"};  // of model, embedding, loss
    std::string backend = "kernels";                          // kernels, cudagraphs, aot_eager, eager
    std::string cache_dir;
    bool dump_source = false;
    bool fall_back = false;
    bool fold_adds = true;
  } compile;

  struct Float8 {
    bool enable_float8_linear = false;
    bool include_output = false;
    std::optional<bool> enable_fsdp_float8_all_gather;
    std::optional<bool> precompute_float8_dynamic_scale_for_fsdp;
    std::string recipe_name = "tensorwise";      // tensorwise, rowwise, rowwise_with_gw_hp
    std::string scaling_type_input = "dynamic";  // dynamic, delayed; so are the next two
    std::string scaling_type_weight = "dynamic";
    std::string scaling_type_grad_output = "dynamic";
    std::vector<std::string> filter_fqns;
    bool emulate = false;

    bool gathers_bytes() const { return enable_fsdp_float8_all_gather.value_or(recipe_name == "tensorwise"); }
    bool precomputes_scales() const { return precompute_float8_dynamic_scale_for_fsdp.value_or(true); }
  } float8;

  struct Checkpoint {
    std::string initial_load_path;
    std::string base_path;
    bool initial_load_model_only = true;
    bool initial_load_in_hf = false;
    std::optional<bool> enable_checkpoint;
    std::vector<std::string> allow_changes;  // of tokenizer, seed, data, load_step, exclude_from_loading
    std::string folder = "checkpoint";
    std::string interval_type = "steps";  // steps, seconds
    int64_t interval = 500;
    int64_t keep_latest_k = 0;
    int64_t keep_every = 0;
    std::string async_mode = "disabled";  // disabled, async, async_with_pinned_mem
    bool model_weights_only = false;
    std::string export_dtype = "float32";  // float32, bfloat16, float16
    bool last_save_in_hf = false;
    bool enable_first_step_checkpoint = false;
    bool create_seed_checkpoint = false;
    int64_t load_step = -1;
    bool load_only = false;
    std::vector<std::string> exclude_from_loading;  // of optimizer, lr_scheduler, dataloader, float8
    int64_t skip_samples = 0;

    bool saves() const { return create_seed_checkpoint || (enable_checkpoint != false && !load_only); }
    bool allows(std::string_view change) const;
  } checkpoint;

  struct Validation {
    bool enable = false;
    std::string dataset = "c4_validation";
    std::string dataset_path;
    std::vector<std::string> datasets;  // each "NAME:PATH"
    int64_t local_batch_size = 8;
    int64_t seq_len = 2048;
    int64_t freq = 10;
    int64_t steps = -1;
  } validation;

  struct Metrics {
    int64_t log_freq = 10;
    bool enable_color_printing = false;
    bool enable_tensorboard = false;
    std::string save_tb_folder = "tb";
    bool rank_0_only = true;
    bool enable_wandb = false;
  } metrics;

  struct Profiling {
    bool enable_profiling = false;
    std::string save_traces_folder = "profile_traces";
    int64_t profile_freq = 10;
    int64_t profiler_active = 1;
    bool enable_memory_snapshot = false;
    std::string save_memory_snapshot_folder = "memory_snapshot";
  } profiling;

  struct Comm {
    int64_t init_timeout_seconds = 300;
    int64_t train_timeout_seconds = 100;
    int64_t trace_buf_size = 20000;
    std::string save_traces_folder = "comm_traces";
    std::string save_traces_file_prefix = "rank_";
  } comm;

  struct MemoryEstimation {
    bool enabled = false;
    bool disable_fake_mode = false;
    std::string hardware;  // a built-in profile's name, or a profile file
  } memory_estimation;

  struct Debug {
    int64_t seed = 0;
    bool deterministic = false;
    bool dump_programs = false;
    bool check_kernel_access = false;

    bool is_deterministic() const { return deterministic || check_kernel_access; }
  } debug;

  // The options that have no effect here, or that must keep their default, by name. Only the table reads
  // them.
  std::map<std::string,
           std::variant<bool, int64_t, std::optional<int64_t>, std::string, std::vector<std::string>>>
      unused;

  // Not options: how fit_to_memory() spends the devices' memory, where the options leave that open.
  struct MemoryUse {
    // Up to the number of blocks, so many are recomputed by operation. Each one beyond that makes one of them
    // recomputed in full.
    int64_t recomputation = 0;
    bool keep_weights = false;
    bool keep_transposes = false;
    bool keep_embedding_gradient = true;

    auto operator<=>(const MemoryUse&) const = default;
  } memory_use;

  // Not options: what the data and the command ask of the programs.
  struct Workload {
    bool trains = true;  // or else the job only scores its starting weights
    bool trains_on_examples = false;
    bool validates_on_examples = false;
    int64_t validation_groups = 1;  // as in Microbatch
  } workload;

  std::optional<double> warmup_share;  // of the steps, where the warm-up was given so

  // Whether some of the model's own weights do not train.
  bool freezes_weights() const {
    return lora.rank > 0 || !lora.adapter_path.empty() || !training.frozen_modules.empty();
  }

  // The keys that were given, as they were spelled.
  std::vector<std::string> file_keys;
  std::vector<std::string> flag_keys;

  // By canonical name: the options that were given, and those that the file's torchtitan gave a default.
  std::set<std::string, std::less<>> given;
  std::set<std::string, std::less<>> set_by_dialect;
  // Those whose values came from the data, the model or the adapter. A resumed run keeps them.
  std::set<std::string, std::less<>> derived;
};

// Defaults, then the file that --job.config_file names, then the other flags. `args` holds flags only,
// without the program and its command. Refuses with every fault found. Checks neither paths nor the layout.
JobConfig load_job_config(std::span<const std::string> args);

// What to_toml() wrote, in this release or another. `path` is for messages.
JobConfig parse_saved_config(const std::string& text, const std::string& path);

// Every option under its canonical name. Loads back unchanged.
std::string to_toml(const JobConfig& config);

// For --help: the options of one section or of all, and a paragraph in indented lines.
std::string options_help(std::string_view only_section = "");
std::string wrap_text(std::string_view text, size_t indent);

// The text of docs/configuration.md.
std::string options_reference();

// Call before running a job. Refuses options that ask for what does not exist, and returns notes to log:
// options that have no effect here, and what follows from the file's torchtitan.
std::vector<std::string> review_options(const JobConfig& config);

}  // namespace titan
