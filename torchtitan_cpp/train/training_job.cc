#include "torchtitan_cpp/train/training_job.h"

#include <algorithm>
#include <utility>

#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/models/costs.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/await_data.h"
#include "torchtitan_cpp/train/epochs.h"
#include "torchtitan_cpp/train/fit_memory.h"
#include "torchtitan_cpp/train/frozen_base.h"
#include "torchtitan_cpp/train/job_graphs.h"
#include "torchtitan_cpp/train/job_log.h"
#include "torchtitan_cpp/train/memory_snapshot.h"
#include "torchtitan_cpp/train/run_record.h"
#include "torchtitan_cpp/train/stop_signals.h"
#include "torchtitan_cpp/train/verify_job.h"
#include "torchtitan_cpp/train/weights.h"

namespace titan {

TrainingJob::TrainingJob(JobConfig config, ProcessGroup& world, const DeviceOpener& open_device,
                         FlightRecorder* recorder)
    : config_(std::move(config)), world_(world), folder_(config_) {
  world_.set_timeout(static_cast<double>(config_.comm.init_timeout_seconds));
  log_info("Starting job: {}", config_.job.description);
  agree(world_, [&] {
    review_options(config_);  // for its refusals; the notes depend on the run's own defaults
    if (world_.rank() == 0 && folder_.exists()) folder_.lock();
  });
  Start start = find_start(config_, folder_.checkpoints(), world_);
  const JobConfig located =
      fetch_models(start.config, start.checkpoint ? std::nullopt : std::optional(ModelPart::kAll), world_);
  JobData data;
  agree_patiently(world_, [&] {
    model_ = resolve_job_model(located, origin_of(start, located));
    data = settle(start);
  });
  device_ = open_job_device(config_, open_device, world_);
  choose_plan();
  const std::optional<BaseModel> base =
      settle_base(start, *plan_, located.checkpoint.initial_load_path, world_);
  const int64_t last_sample = settle_length(start, data);

  const bool trains = !config_.checkpoint.create_seed_checkpoint && !start.is_finished();
  Resumption resumption;
  agree_patiently(world_, [&] {
    resumption = plan_resumption(start, *plan_, model_, data.corpora);
    progress_ = resumption.progress;
    open_data(std::move(data), last_sample);
    if (world_.rank() == 0) folder_.lock();
  });
  checkpoints_ = std::make_unique<CheckpointManager>(*plan_, world_);
  if (!start.is_finished()) checkpoints_->check_room();
  if (trains && !await_first_batches()) throw Stopped("Stopped by a signal during start-up");
  stop_if_requested();
  const Stopwatch verifying;
  verify_job(*plan_, world_);
  log_info("Verified every rank's programs in {:.2f} s", verifying.seconds());
  agree(world_, [&] {
    engine_ = std::make_unique<Engine>(*plan_, *device_, recorder);
    log_engine(*engine_, device_->info());
  });
  stop_if_requested();
  agree_patiently(world_,
                  [&] { load_state(start, resumption.parts, located.checkpoint.initial_load_path, base); });
  const bool reads_text = !std::ranges::all_of(loader_->corpora(), &Dataset::is_ids);
  checkpoints_->prepare_to_save(*device_, engine_->executor(), model_,
                                !model_.has_default_tokenizer || reads_text,
                                start.is_resume ? progress_.step : -1, base);
  engine_->connect(world_);
  engine_->start(resumption.parts.float8_history);
  stop_if_requested();
  if (start.is_finished()) return;
  claim_folder(start, resumption);
  open_outputs(start.is_resume && checkpoints_->saves());
}

// Finds the data, and gives the job the options that follow from that and from the model.
JobData TrainingJob::settle(Start& start) {
  for (const std::string& note : review_options(start.config)) log_warning("{}", note);
  JobData data = find_job_data(start.config);
  settle_options(start.config, model_.args, start.saved_config);
  config_ = start.config;
  const bool has_trained = start.is_resume && start.checkpoint->index().progress.step > 0;
  if (!config_.checkpoint.create_seed_checkpoint && !has_trained)
    refuse_unsuitable_data(config_, model_, data);
  return data;
}

// Everything about the layout that can be refused without allocating.
void TrainingJob::choose_plan() {
  const DeviceInfo device = planning_info(*device_, world_);
  available_bytes_ = device.available_bytes;
  ParallelDims dims;
  agree(world_, [&] { dims = resolve_parallel_dims(config_, model_.args, world_.size()); });
  fit_to_memory(config_, model_.args, dims, device.capability, [&](const JobConfig& config) {
    MemoryNeeds own;
    agree(world_, [&] {
      plan_.reset();
      plan_ = std::make_unique<JobPlan>(config, model_.args, device, world_.rank(), world_.size());
      own = memory_needs(*plan_, device);
    });
    return MemoryNeeds{-largest_over_ranks(world_, -own.spare_bytes),
                       -largest_over_ranks(world_, -own.surplus_bytes),
                       largest_over_ranks(world_, own.scratch_bytes)};
  });
  agree(world_, [&] {
    log_plan(*plan_, device);
    log_unapplied_settings(model_);
    try {
      refuse_unless_fits(*plan_, device);
    } catch (const Refusal&) {
      // It helps to explain the refusal.
      if (config_.profiling.enable_memory_snapshot && !folder_.has_record())
        write_memory_snapshot(*plan_, world_.rank());
      throw;
    }
    if (config_.debug.dump_programs && plan_->mesh().leads_stage()) dump_programs(*plan_);
  });
}

// Returns the number of samples after which the run ends, if its data decides that.
int64_t TrainingJob::settle_length(Start& start, const JobData& data) {
  const int64_t samples =
      config_.checkpoint.create_seed_checkpoint ? INT64_MAX : survey_data(config_, model_, data, world_);
  agree(world_, [&] {
    if (samples < INT64_MAX) config_.training.steps = last_step_for(samples, plan_->global_batch(), start);
    if (!config_.checkpoint.create_seed_checkpoint) settle_warmup(config_, start.saved_config);
  });
  start.config = config_;
  plan_->take_schedule(config_);
  if (is_fine_tuning(config_) || config_.training.epochs) {
    log_info(
        "Schedule: {} steps{}, of which {} warm up, to a rate of {}", format_count(config_.training.steps),
        config_.training.epochs ? fmt::format(" for training.epochs = {}", *config_.training.epochs) : "",
        config_.training.warmup_steps, config_.optimizer.lr);
  }
  if (config_.job.print_config) log_info("Config:\n{}", to_toml(config_));
  return samples;
}

void TrainingJob::open_data(JobData data, int64_t last_sample) {
  const JobConfig::Training& training = config_.training;
  for (const Dataset& corpus : data.corpora) {
    for (const std::string& note : corpus.notes) log_warning("{}", note);
  }
  LoaderOptions options{
      .corpora = std::move(data.corpora),
      .tokens = model_.token_options(config_),
      .seq_len = training.seq_len,
      .sharding = {plan_->mesh().dp_rank(), plan_->dims().dp(), plan_->global_batch()},
      .shuffle_seed = sampling_of(*plan_).shuffle_seed,
      .max_documents = max_documents_of(training, training.seq_len, config_.workload.trains_on_examples),
      .logs_new_passes = !training.epochs,
      .takes_digests = world_.rank() == 0 && config_.checkpoint.saves(),
      .local_ranks = world_.local_size(),
      .last_sample = last_sample,
      .starts_early = true};
  const bool reads = progress_.step < training.steps;  // else the position may be in other files
  loader_ = std::make_unique<DataLoader>(std::move(options), *model_.tokenizer,
                                         reads ? progress_.data : DataPosition());
  log_info("Data: {}, with the {} tokenizer{}{}", loader_->description(), model_.tokenizer->kind(),
           model_.tokenizer_path.empty() ? "" : " of " + model_.tokenizer_path,
           model_.rules.adds_bos ? "" : ", without BOS");
  if (plan_->validation())
    validator_ = std::make_unique<Validator>(std::move(data.held_out), *plan_, model_, world_);
}

// False if a stop signal ends the wait.
bool TrainingJob::await_first_batches() {
  return await_data(world_, *loader_) && (!validator_ || validator_->check_data());
}

void TrainingJob::load_state(const Start& start, StateParts parts, const std::string& weights,
                             const std::optional<BaseModel>& base) {
  if (start.saved_config) {
    if (base) write_weights(*engine_, saved_weights(base->path, model_.args), loading_threads(world_), true);
    load_pieces(*start.checkpoint, pieces_held(*plan_, parts), engine_->executor());
    log_info("{} {}; the next step is {}", start.is_resume ? "Resumed from" : "Weights: loaded from",
             start.checkpoint->folder(), progress_.step + 1);
    return;
  }
  write_weights(*engine_, starting_weights(config_, model_.args, weights), loading_threads(world_));
  log_info("Weights: {}", weights.empty() ? fmt::format("initialised with seed {}", config_.debug.seed)
                                          : "loaded from " + weights);
}

// Up to here, no file of an earlier run has been touched.
void TrainingJob::claim_folder(const Start& start, const Resumption& resumption) {
  on_first_rank(world_, [&] {
    if (!checkpoints_->saves()) {
      folder_.claim_without_saving();
    } else if (start.is_resume) {
      folder_.claim_to_resume();
      protect_checkpoints(start, resumption, folder_.checkpoints());
    } else {
      folder_.claim_for_new_run();
    }
    if (!config_.job.save_config_file.empty()) save_config(config_);
  });
}

void TrainingJob::open_outputs(bool is_resume) {
  const LossWindow window{progress_.unlogged_steps, progress_.unlogged_labels, progress_.unlogged_loss};
  const DeviceInfo device = device_->info();
  if (config_.metrics.enable_wandb && progress_.wandb_run.empty()) progress_.wandb_run = new_wandb_run();
  RunFacts facts{.first_step = progress_.step + 1,
                 .tokens_seen = progress_.tokens_seen,
                 .flops_per_token = flops_per_token(plan_->model()),
                 .peak_flops = device.peak_flops,
                 .peak_memory_bytes = largest_over_ranks(world_, engine_->memory_bytes()),
                 .own_memory_bytes = engine_->memory_bytes(),
                 .available_bytes = available_bytes_,
                 .tensorboard_folder = tensorboard_folder(config_, world_, is_resume),
                 .wandb_run = progress_.wandb_run};
  for (const Dataset& corpus : loader_->corpora()) facts.corpora.push_back(corpus.name);
  const TracedRank rank{world_.rank(), world_.size(), plan_->dims().pp, device.name};
  agree(world_, [&] {
    if (config_.profiling.enable_memory_snapshot) write_memory_snapshot(*plan_, world_.rank());
    profiler_ = std::make_unique<Profiler>(config_, facts.first_step, rank, *device_, engine_->executor(),
                                           plan_->catalog());
    metrics_ = std::make_unique<MetricsLogger>(config_, world_, facts, window);
  });
  write_run_record(*engine_, device, progress_, world_);
}

void TrainingJob::stop_if_requested() {
  if (largest_over_ranks(world_, stop_requested() ? 1 : 0) > 0)
    throw Stopped("Stopped by a signal during start-up");
}

void TrainingJob::measure_baseline() {
  metrics_->record_baseline(validator_->measure_losses(*engine_));
  stop_if_requested();
  engine_->restart_clock();
}

void TrainingJob::save() {
  if (std::exchange(saved_step_, progress_.step) == progress_.step) return;
  progress_.unlogged_steps = metrics_->window().steps;
  progress_.unlogged_labels = metrics_->window().labels;
  progress_.unlogged_loss = metrics_->window().sum;
  if (world_.rank() == 0 && checkpoints_->saves()) progress_.data = loader_->position();
  checkpoints_->save(progress_);
}

void TrainingJob::finish() {
  checkpoints_->export_last_step(progress_);
  if (metrics_) agree_patiently(world_, [&] { metrics_->finish(); });
  log_info("Training completed");
}

}  // namespace titan
