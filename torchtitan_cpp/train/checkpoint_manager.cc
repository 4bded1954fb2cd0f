#include "torchtitan_cpp/train/checkpoint_manager.h"

#include <sys/resource.h>

#include <filesystem>
#include <random>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/checkpoint/hf_export.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

constexpr StateParts kWeightsOnly{.optimizer = false, .float8_history = false};

// Before the first step there is no float8 history.
StateParts parts_at(int64_t step) { return {.optimizer = true, .float8_history = step > 0}; }

}  // namespace

CheckpointManager::CheckpointManager(const JobPlan& plan, ProcessGroup& world, FileSystem& files)
    : plan_(plan),
      options_(plan.config().checkpoint),
      files_(files),
      saves_(options_.saves()),
      group_(world.split(0, world.rank())),
      folder_(fs::path(plan.config().job.dump_folder) / options_.folder, files_) {
  if (!saves_) return;
  on_first_rank(*group_, [&] {
    if (options_.last_save_in_hf) refuse_unless_exportable(plan.model().args);
    create_folder(folder_.path());
    files_.sync_folder(folder_.path_of(".."));
    lock_.emplace(folder_.path(), ".lock", "checkpoint.folder");
    folder_.remove_leftovers();
  });
}

void CheckpointManager::check_room() {
  if (!saves_) return;
  if (largest_over_ranks(*group_, group_->size() - group_->local_size()) > 0) check_sharing();
  int64_t own_bytes = 0;
  for (const StatePiece& piece : pieces_to_save(plan_, {}))
    own_bytes += stored_bytes({piece.block.rows, piece.block.cols}, long_name_of(piece.dtype));
  const int64_t bytes = sum_over_ranks(*group_, own_bytes);
  agree_patiently(*group_, [&] {
    const char* remedy =
        "name another job.dump_folder or checkpoint.folder, or set checkpoint.enable_checkpoint = false";
    if (rlimit limit{};
        getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < static_cast<rlim_t>(own_bytes)) {
      refuse(
          "a checkpoint has a file of {}, but `ulimit -f` allows {}; raise that, or set "
          "checkpoint.enable_checkpoint = false",
          format_bytes(own_bytes), format_bytes(static_cast<int64_t>(limit.rlim_cur)));
    }
    if (group_->rank() != 0) return;
    std::error_code unknown;
    const fs::space_info space = fs::space(folder_.path(), unknown);
    if (unknown || space.capacity == 0 || space.available >= static_cast<uintmax_t>(bytes)) return;
    refuse("a checkpoint takes {}, but {} has only {} free; make room, {}", format_bytes(bytes),
           folder_.path(), format_bytes(static_cast<int64_t>(space.available)), remedy);
  });
}

// The name is new, so no host remembers it as missing.
void CheckpointManager::check_sharing() {
  const std::string probe = ask_first_rank(
      *group_, [&] { return folder_.create_draft(fmt::format("step-probe-{:x}", std::random_device()())); });
  const int64_t blind = largest_over_ranks(*group_, fs::exists(probe) ? 0 : group_->rank());
  on_first_rank(*group_, [&] {
    folder_.remove_leftovers();
    if (blind > 0)
      refuse("rank {} does not see what rank 0 writes to {}; every host must share checkpoint.folder", blind,
             folder_.path());
  });
}

void CheckpointManager::prepare_to_save(Device& device, Executor& executor, const JobModel& model,
                                        bool has_tokenizer, int64_t resumed_step,
                                        const std::optional<BaseModel>& base) {
  if (!saves_) return;
  executor_ = &executor;
  newest_step_ = resumed_step;
  blocks_by_rank_ = gather_values(*group_, blocks_to_save(plan_));
  if (group_->rank() != 0) blocks_by_rank_.clear();
  on_first_rank(*group_, [&] {
    TokenizerCopy tokenizer = copy_tokenizer(model.tokenizer_path);
    unchanging_ = {
        .index = {.model = plan_.model().args,
                  .lora = lora_of(plan_.config().lora),
                  .base = base,
                  .derived_options = {plan_.config().derived.begin(), plan_.config().derived.end()},
                  .data = sampling_of(plan_),
                  .longest_seq_len = std::max(model.longest_seq_len, plan_.config().training.seq_len),
                  .tokenizer = tokenizer.main_file,
                  .has_tokenizer = has_tokenizer,
                  .text_rules = model.rules},
        .config = to_toml(plan_.config()),
        .files = std::move(tokenizer.files)};
    for (const auto& [name, content] : model.source_files) {
      unchanging_.index.source_files.push_back(name);
      unchanging_.files[source_file(name)] = content;
    }
  });
  if (options_.async_mode != "disabled" && !options_.create_seed_checkpoint) {
    agree_patiently(*group_, [&] {
      snapshot_.emplace(pieces_to_save(plan_, {}), device);
      log_info("Async checkpoints use {} of host memory", format_bytes(snapshot_->bytes()));
    });
  }
  since_save_ = {};
}

bool CheckpointManager::is_due(int64_t step) {
  if (!saves_) return false;
  // So that save() reports it on every rank.
  if (background_failed_) return true;
  if (step == plan_.config().training.steps || (step == 1 && options_.enable_first_step_checkpoint))
    return true;
  if (options_.keep_every > 0 && step % options_.keep_every == 0) return true;
  return options_.interval_type == "seconds" ? since_save_.seconds() >= static_cast<double>(options_.interval)
                                             : step % options_.interval == 0;
}

void CheckpointManager::save(const Progress& progress) {
  if (!saves_) return;
  const Stopwatch stall;
  wait();
  has_saved_ = true;
  if (snapshot_) {
    const double waited = stall.seconds();
    background_ = std::async(std::launch::async, [this, progress, tensors = snapshot_->take(*executor_)] {
      try {
        write_step(progress, tensors);
      } catch (...) {
        background_failed_ = true;
        throw;
      }
    });
    log_info("Step {} is being saved: training waited {:.3f} s for the copy and {:.3f} s for the save before",
             progress.step, stall.seconds() - waited, waited);
  } else {
    write_step(progress, stream_from_device(pieces_to_save(plan_, parts_at(progress.step)), *executor_));
  }
  since_save_ = {};
}

void CheckpointManager::wait() {
  if (background_.valid()) background_.get();
}

void CheckpointManager::write_step(const Progress& progress, const std::vector<OutputTensor>& tensors) {
  write(CheckpointFolder::name_of(progress.step), progress, parts_at(progress.step), tensors);
  newest_step_ = progress.step;
  on_first_rank(*group_, [&] {
    try {
      folder_.prune(options_.keep_latest_k);
    } catch (const std::exception& error) {
      log_warning("an old checkpoint was not deleted: {}", error.what());
    }
  });
}

Manifest CheckpointManager::manifest_for(const Progress& progress, StateParts parts) const {
  Manifest manifest = unchanging_;
  manifest.index.weights_only = !parts.optimizer;
  manifest.index.progress = progress;
  add_tensors(manifest.index, plan_, blocks_by_rank_, parts);
  return manifest;
}

void CheckpointManager::write(const std::string& name, const Progress& progress, StateParts parts,
                              const std::vector<OutputTensor>& tensors) {
  const Stopwatch saving;
  discard_draft_on_failure(name, [&] {
    std::string draft;
    std::string checksum;
    agree_patiently(*group_, [&] {
      draft = folder_.create_draft(name);
      checksum = write_safetensors(files_, fs::path(draft) / shard_file(group_->rank()), tensors);
    });
    const std::vector<std::string> checksums = group_->all_gather(checksum);
    on_first_rank(*group_, [&] {
      write_manifest(files_, draft, manifest_for(progress, parts), checksums);
      if (parts.optimizer && options_.keep_every > 0 && progress.step % options_.keep_every == 0)
        folder_.keep(draft, "A milestone of checkpoint.keep_every.");
      folder_.supersede_after(newest_step_);
      folder_.publish(name);
    });
  });
  log_info("Saved {} in {:.2f} s", folder_.path_of(name), saving.seconds());
}

// The draft may be what filled the disk.
void CheckpointManager::discard_draft_on_failure(const std::string& name, const std::function<void()>& work) {
  try {
    work();
  } catch (const SharedFailure& cause) {
    on_first_rank(*group_, [&] {
      try {
        folder_.remove_leftovers();
      } catch (const std::exception& error) {
        log_warning("{}", error.what());
      }
    });
    throw SharedFailure(fmt::format("{} was not saved: {}", name, cause.what()), cause.is_refusal());
  }
}

void CheckpointManager::export_last_step(const Progress& progress) {
  wait();
  if (!saves_) return;
  const std::string name = CheckpointFolder::name_of(progress.step);
  // A finished job that is run again writes only what is missing.
  const auto lacks = [&](const std::string& form) {
    bool missing = false;
    on_first_rank(*group_, [&] { missing = has_saved_ || !fs::exists(folder_.path_of(form)); });
    return largest_over_ranks(*group_, missing ? 1 : 0) > 0;
  };
  if (options_.model_weights_only && lacks(name + "-weights")) {
    std::vector<OutputTensor> weights = stream_from_device(pieces_to_save(plan_, kWeightsOnly), *executor_);
    for (OutputTensor& tensor : weights) tensor.dtype = options_.export_dtype;
    write(name + "-weights", progress, kWeightsOnly, weights);
  }
  if (options_.last_save_in_hf && lacks(name + "-hf")) export_to_hugging_face(name + "-hf", progress.step);
}

void CheckpointManager::export_to_hugging_face(const std::string& name, int64_t step) {
  discard_draft_on_failure(name, [&] {
    std::optional<HfExport> exported;
    agree_patiently(*group_, [&] {
      exported.emplace(Checkpoint(folder_.path_of(CheckpointFolder::name_of(step))),
                       folder_.create_draft(name),
                       HfExport::Options{.dtype = options_.export_dtype, .base_path = options_.base_path});
      exported->write_weights(group_->rank(), group_->size());
    });
    on_first_rank(*group_, [&] {
      exported->finish();
      folder_.publish(name);
    });
  });
  log_info("Saved {}", folder_.path_of(name));
}

}  // namespace titan
