#include "torchtitan_cpp/train/job_log.h"

#include <set>

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/config/json.h"
#include "torchtitan_cpp/models/lora.h"
#include "torchtitan_cpp/train/fit_memory.h"

namespace titan {
namespace {

void log_async_tensor_parallel(const JobPlan& plan) {
  if (!plan.config().parallelism.enable_async_tensor_parallel) return;
  if (plan.dims().tp == 1) {
    log_warning("Async TP has no effect, since parallelism.tensor_parallel_degree is 1");
    return;
  }
  if (!plan.config().training.compile)
    log_warning("Async TP is a compile pass, so training.compile is now on");
  const PassReport& report = plan.parallel().report;
  if (report.async_pieces == 1) {
    log_warning(
        "Async TP has no effect, since no small count of pieces divides a rank's {} tokens; "
        "change training.batch_size or training.seq_len",
        plan.parallel().hidden.rows);
    return;
  }
  log_info("Async TP: rewrote {} sites in the distinct blocks, into {} pieces each", report.async_sites,
           report.async_pieces);
}

}  // namespace

void log_plan(const JobPlan& plan, const DeviceInfo& device) {
  const JobConfig& config = plan.config();
  const ModelArgs& args = plan.model().args;
  const ParallelDims& dims = plan.dims();
  log_info(
      "Model: {} parameters; {}, dim {}, {} layers, {} heads ({} for keys and values), ffn {}, vocabulary "
      "{}{}{}",
      format_count(plan.model().parameter_count()), args.family, args.dim, args.n_layers, args.n_heads,
      args.n_kv_heads, args.ffn_dim, args.vocab_size, args.tie_embeddings ? ", tied" : "",
      args.sliding_window > 0 ? fmt::format(", window {}", args.sliding_window) : "");
  if (const int64_t trained = plan.model().trainable_count();
      config.freezes_weights() && plan.model().trains()) {
    const std::optional<Lora> lora = lora_of(config.lora);
    log_info("Training {} parameters{}, {:.2g}% of the model's", format_count(trained),
             lora ? fmt::format(" in adapters of rank {} and alpha {}", lora->rank, lora->alpha) : "",
             100 * static_cast<double>(trained) / static_cast<double>(plan.model().parameter_count()));
  }
  log_info("Mesh: {} {} on {}; {}", dims.world_size(), dims.world_size() == 1 ? "rank" : "ranks", device.name,
           describe(dims));
  if (args.n_experts > 0) {
    log_info("Experts: {} of {} for each token, in {} layers{}", args.experts_per_token, args.n_experts,
             args.expert_layers().size(),
             dims.ep > 1 ? "; tokens reach them by " + describe(plan.parallel().experts) : "");
  }
  log_info(
      "Batch: {} sequences of {} tokens per step = {} x {} data-parallel ranks x {} accumulated; computing "
      "in {}",
      plan.global_batch(), config.training.seq_len, config.training.batch_size, dims.dp(), plan.rounds(),
      config.training.mixed_precision_param);
  if (plan.model().trains()) {
    log_info("Optimizer: {}{}, with weights in {} and state in {}", config.optimizer.name,
             config.optimizer.early_step_in_backward ? " in the backward pass" : "", config.training.dtype,
             long_name_of(state_dtype(config)));
  }
  const std::string kept = describe_kept(plan);
  log_info("Recomputation: {}{}", describe_recomputation(config, args.n_layers),
           kept.empty() ? "" : fmt::format("; keeping {} for a whole step", kept));
  if (!config.memory_use.keep_embedding_gradient) {
    log_warning(
        "There is no room to keep the embedding's gradient, so it is reduced after every pass, which rounds "
        "differently. parallelism.fsdp_reduce_embedding_once settles this, whatever the memory");
  }
  if (reduce_dtype(config) != DType::kFloat32 && dims.dp() * dims.cp == 1)
    log_warning(
        "training.mixed_precision_reduce has no effect, since no gradients travel between these ranks");
  for (const std::string& note : plan.pipeline().notes) log_info("{}", note);
  for (const std::string& note : plan.float8().notes()) log_info("{}", note);
  log_async_tensor_parallel(plan);
}

void log_engine(Engine& engine, const DeviceInfo& device) {
  const JobPlan& plan = engine.plan();
  const PassReport& passes = plan.parallel().report;
  const CompileReport& code = engine.executor().compile_report();
  if (is_compiled(plan.config(), plan.dims())) {
    log_info("Compiled {} units as {} distinct graphs, forward and backward: {} kernels fused into {}",
             passes.compiled_units, passes.compiled_graphs, passes.kernels_before, passes.kernels_after);
    log_info(
        "Compile time: passes {:.2f} s, source for {} kernels {:.2f} s, compiler {:.2f} s, loading {:.2f} s; "
        "cache hits {}, misses {}",
        passes.seconds, code.generated_kernels, code.generate_seconds, code.compile_seconds,
        code.load_seconds, code.cache_hits, code.cache_misses);
    if (plan.config().compile.backend == "cudagraphs" && device.kind == DeviceKind::kCpu) {
      log_warning(
          "compile.backend = \"cudagraphs\" captures nothing on the CPU; the generated kernels still run");
    }
  }
  log_info("Memory on this rank: {} = {} of state + {} of activations and buffers + {} of workspace",
           format_bytes(engine.memory_bytes()), format_bytes(plan.state().bytes()),
           format_bytes(plan.scratch_bytes()), format_bytes(engine.executor().workspace_bytes()));
  if (plan.host_bytes() > 0) {
    log_info("Offloaded to the host: {} of state and {} of activations",
             format_bytes(plan.state().host_bytes()),
             format_bytes(plan.host_bytes() - plan.state().host_bytes()));
  }
}

void save_config(const JobConfig& config) {
  const std::string& name = config.job.save_config_file;
  const std::string path = name.starts_with('/') ? name : config.job.dump_folder + "/" + name;
  try {
    create_folder(path.substr(0, path.rfind('/') + 1));
    write_file_atomically(path, to_json(config));
  } catch (const Error& cause) {
    refuse("job.save_config_file: {}", cause.what());
  }
  log_info("Saved the config to {}", path);
}

void dump_programs(const JobPlan& plan) {
  std::string text;
  std::set<const UnitGraphs*> shown;
  for (const ParallelUnit& unit : plan.parallel().units) {
    for (const UnitChunk& chunk : unit.chunks) {
      if (shown.insert(chunk.graphs.get()).second)
        text += fmt::format("graph {}\n{}\n", unit.name, describe(chunk.graphs->steady));
    }
  }
  for (const Program& program : plan.programs())
    text += fmt::format("{}\n", describe(program, plan.catalog()));
  const std::string folder = plan.config().job.dump_folder + "/programs";
  create_folder(folder);
  write_file_atomically(fmt::format("{}/pipeline_rank_{}.txt", folder, plan.mesh().pp_rank()), text);
}

}  // namespace titan
