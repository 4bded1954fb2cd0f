#include "torchtitan_cpp/config/suggestions.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/config/spellings.h"

namespace titan::options {
namespace {

struct ForeignName {
  std::string_view names;  // separated by spaces
  std::string_view ours;
  std::string_view difference;
};

// From Hugging Face's Trainer, torchtune, Megatron and the torchtitan of 2026. They are not accepted, because
// many mean something slightly different.
const std::vector<ForeignName>& foreign_names() {
  static const std::vector<ForeignName> names = {
      {"learning_rate", "optimizer.lr"},
      {"gradient_accumulation_steps gradient_accumulation grad_accum_steps", "training.global_batch_size",
       ": make it that many times training.batch_size x the data-parallel ranks"},
      {"per_device_train_batch_size per_gpu_train_batch_size micro_batch_size train_batch_size",
       "training.batch_size"},
      {"per_device_eval_batch_size", "validation.local_batch_size"},
      {"max_steps train_iters num_steps max_steps_per_epoch", "training.steps",
       ", which counts over the whole run"},
      {"num_train_epochs num_epochs", "training.epochs"},
      {"seq_length max_seq_len max_seq_length max_length block_size context_length", "training.seq_len"},
      {"max_grad_norm clip_grad clip_grad_norm gradient_clipping", "training.max_norm"},
      {"lr_warmup_iters num_warmup_steps", "training.warmup_steps"},
      {"warmup_ratio lr_warmup_fraction", "training.warmup_pct"},
      {"lr_scheduler_type lr_decay_style", "lr_scheduler.decay_type"},
      {"lr_decay_iters", "lr_scheduler.total_steps"},
      {"min_lr min_lr_rate", "lr_scheduler.min_lr_factor", ", a share of optimizer.lr"},
      {"adam_beta1", "optimizer.beta1"},
      {"adam_beta2", "optimizer.beta2"},
      {"adam_epsilon adam_eps", "optimizer.eps"},
      {"optim optimizer", "optimizer.name"},
      {"optimizer_in_bwd", "optimizer.early_step_in_backward"},
      {"bf16 fp16", "training.mixed_precision_param", ", which is bfloat16 by default; there is no float16"},
      {"fp8 fp8_format", "float8.enable_float8_linear"},
      {"torch_compile", "training.compile"},
      {"gradient_checkpointing enable_activation_checkpointing recompute_granularity recompute_activations",
       "activation_checkpoint.mode", ", which by default recomputes only what memory requires"},
      {"enable_activation_offloading", "activation_checkpoint.offload"},
      {"fsdp_cpu_offload optimizer_cpu_offload", "training.enable_cpu_offload"},
      {"output_dir save", "job.dump_folder"},
      {"model_name_or_path pretrained_checkpoint checkpoint_dir", "checkpoint.initial_load_path"},
      {"resume_from_checkpoint load resume", "job.dump_folder",
       ": a job resumes from the newest checkpoint there"},
      {"save_steps save_interval", "checkpoint.interval"},
      {"save_total_limit", "checkpoint.keep_latest_k"},
      {"logging_steps log_interval log_every_n_steps", "metrics.log_freq"},
      {"report_to wandb_project", "metrics.enable_wandb", ", or metrics.enable_tensorboard"},
      {"tensorboard_dir logging_dir", "metrics.save_tb_folder"},
      {"eval_steps eval_interval", "validation.freq", ", with validation.enable"},
      {"eval_iters", "validation.steps"},
      {"do_eval eval_strategy evaluation_strategy", "validation.enable"},
      {"validation_file valid_data_path", "validation.dataset_path"},
      {"data_path train_file train_data_path data_files dataset_name", "training.dataset_path"},
      {"dataset_text_field", "training.text_field"},
      {"packed", "training.packing"},
      {"reset_attention_mask", "training.document_masking"},
      {"tokenizer_name tokenizer_model", "model.tokenizer_path"},
      {"num_layers num_hidden_layers", "model.n_layers"},
      {"hidden_size", "model.dim"},
      {"num_attention_heads", "model.n_heads"},
      {"num_query_groups num_key_value_heads", "model.n_kv_heads"},
      {"ffn_hidden_size intermediate_size", "model.ffn_dim"},
      {"num_experts", "model.n_experts"},
      {"moe_router_topk", "model.experts_per_token"},
      {"moe_aux_loss_coeff router_aux_loss_coef", "moe.aux_loss_weight"},
      {"tensor_model_parallel_size tensor_parallel_dim tp_size", "parallelism.tensor_parallel_degree"},
      {"pipeline_model_parallel_size", "parallelism.pipeline_parallel_degree"},
      {"context_parallel_size context_parallel_dim", "parallelism.context_parallel_degree"},
      {"expert_model_parallel_size", "parallelism.expert_parallel_degree"},
      {"fsdp deepspeed use_distributed_optimizer", "parallelism.data_parallel_shard_degree",
       ", which by default shards over all ranks"},
      {"lora_r lora_rank use_peft", "lora.rank"},
      {"lora_alpha", "lora.alpha"},
      {"lora_target_modules lora_attn_modules", "lora.target_modules"},
      {"module config", "job.config_file",
       ": a TOML file, such as train_configs/llama3_8b.toml, in place of a Python module and its config"},
  };
  return names;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

// Empty unless the key, or its last part, is within a slip of the finger of a valid one.
std::string_view nearest_key(std::string_view key) {
  // torchtitan's early parser took any unambiguous beginning of a name.
  const auto longer = spellings().lower_bound(key);
  const bool has_section = key.find('.') != std::string_view::npos;
  if (has_section && longer != spellings().end() && longer->first.starts_with(key)) return longer->first;

  // A right name in the wrong section is as common as a slip, so the last part weighs most.
  constexpr size_t kLastPartWeight = 3;
  std::string_view nearest;
  size_t least = std::numeric_limits<size_t>::max();
  for (const auto& [valid, spelling] : spellings()) {
    const size_t whole = edit_distance(key, valid);
    const size_t last = edit_distance(last_part(key), last_part(valid));
    if (whole > 2 && last > std::min<size_t>(3, last_part(key).size() / 5)) continue;
    if (const size_t distance = whole + kLastPartWeight * last; distance < least) {
      least = distance;
      nearest = valid;
    }
  }
  return nearest;
}

}  // namespace

std::string suggestion_for(std::string_view key, std::string_view dashes) {
  for (const auto& [names, ours, difference] : foreign_names()) {
    check(find_spelling(ours) != nullptr, "{} is suggested, but is not an option", ours);
    if (std::ranges::count(split(names, ' '), last_part(key)) > 0)
      return fmt::format("use {}{}{}", dashes, ours, difference);
  }
  const std::string_view nearest = nearest_key(key);
  return nearest.empty() ? "" : fmt::format("the nearest is {}{}", dashes, nearest);
}

}  // namespace titan::options
