#include "torchtitan_cpp/train/validator.h"

#include <algorithm>
#include <utility>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/await_data.h"
#include "torchtitan_cpp/train/job_graphs.h"
#include "torchtitan_cpp/train/stop_signals.h"

namespace titan {
namespace {

int64_t same_on_all_ranks(ProcessGroup& world, int64_t samples) {
  const std::vector<int64_t> counts = gather_values(world, samples);
  if (std::ranges::count(counts, counts.front()) == std::ssize(counts)) return samples;
  throw SharedFailure("the held-out data ends sooner on some ranks; every rank must see the same files",
                      true);
}

}  // namespace

LoaderOptions held_out_loading(Dataset data, const JobPlan& plan, const JobModel& model, int local_ranks) {
  const JobConfig& config = plan.config();
  const int ranks = plan.dims().dp();
  return {.corpora = {std::move(data)},
          .tokens = model.token_options(config),
          .seq_len = config.validation.seq_len,
          .sharding = {plan.mesh().dp_rank(), ranks, config.validation.local_batch_size * ranks},
          .max_documents = max_documents_of(config.training, config.validation.seq_len,
                                            config.workload.validates_on_examples),
          .logs_new_passes = false,
          .takes_digests = false,
          .local_ranks = local_ranks};
}

void LossTally::add(Engine& engine, std::vector<int32_t> samples, int64_t tokens) {
  std::fill(samples.begin() + std::clamp<int64_t>(tokens, 0, std::ssize(samples)), samples.end(), kPadding);
  own_labels_ += count_labels(samples, engine.plan().config().validation.seq_len);
  sum_ += engine.sum_validation_losses({samples}).front();
}

int64_t LossTally::labels(const ParallelDims& dims, ProcessGroup& world) const {
  return sum_over_ranks(world, own_labels_) / (dims.world_size() / dims.dp());
}

Validator::Validator(std::vector<ValidationSet> sets, const JobPlan& plan, const JobModel& model,
                     ProcessGroup& world)
    : plan_(plan), options_(plan.config().validation), world_(world) {
  for (ValidationSet& set : sets) {
    for (const std::string& note : set.data.notes) log_info("{}", note);
    names_.push_back(set.name);
    loaders_.emplace_back(held_out_loading(std::move(set.data), plan, model, world.local_size()),
                          *model.tokenizer);
    log_info("Held-out data: {}", loaders_.back().description());
  }
}

bool Validator::check_data() {
  for (DataLoader& loader : loaders_) {
    if (!await_data(world_, loader)) return false;
    agree(world_, [&] {
      loader.next_step();
      if (loader.samples_in_first_pass() == 0) {
        refuse("the held-out data, {}, has no more tokens than validation.seq_len = {}; lower that",
               loader.description(), options_.seq_len);
      }
      loader.restart();
    });
  }
  return true;
}

bool Validator::is_due(int64_t step) const {
  return step == 1 || step % options_.freq == 0 || step == plan_.config().training.steps;
}

ValidationLosses Validator::measure_losses(Engine& engine) {
  ValidationLosses losses;
  for (size_t set = 0; set < loaders_.size(); ++set) {
    const std::optional<double> loss = measure_loss(engine, loaders_[set]);
    loaders_[set].restart();
    if (!loss) {
      log_warning("A stop signal cut this validation short, so it has no loss");
      return {};
    }
    losses.emplace_back(names_[set], *loss);
  }
  has_logged_sizes_ = true;
  return losses;
}

std::optional<double> Validator::measure_loss(Engine& engine, DataLoader& loader) {
  const Stopwatch clock;
  const int64_t batch = options_.local_batch_size;
  LossTally tally;
  int64_t samples = 0;
  for (const int64_t most = options_.steps < 0 ? INT64_MAX : options_.steps * batch; samples < most;) {
    if (largest_over_ranks(world_, stop_requested() ? 1 : 0) > 0 || !await_data(world_, loader))
      return std::nullopt;
    std::vector<int32_t> tokens = loader.next_step();
    // The loader fills a last batch from the next pass. Those samples are dropped, so ranks may get few or
    // none.
    const int64_t fresh = std::min(same_on_all_ranks(world_, loader.samples_in_first_pass()), most - samples);
    if (fresh == 0) break;
    tally.add(engine, std::move(tokens), (fresh - plan_.mesh().dp_rank() * batch) * (options_.seq_len + 1));
    samples += fresh;
  }
  if (!has_logged_sizes_) {
    log_info("Validation reads {} sequences of {} tokens, and took {:.2f} s", format_count(samples),
             options_.seq_len, clock.seconds());
  }
  return tally.sum() / static_cast<double>(tally.labels(plan_.dims(), world_));
}

}  // namespace titan
