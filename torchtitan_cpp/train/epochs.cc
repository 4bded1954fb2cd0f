#include "torchtitan_cpp/train/epochs.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/data_changes.h"
#include "torchtitan_cpp/data/survey.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/stop_signals.h"

namespace titan {

int64_t survey_together(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                        std::string_view length_option, ProcessGroup& world) {
  int64_t tokens = -1;
  agree_patiently(world, [&] {
    if (corpus.files.front().fetch)
      refuse(
          "{} is fetched as it is needed, so its length is not known; name a part of it as files, or set "
          "training.steps instead of training.epochs",
          corpus.name);
    std::stop_source cancel;
    const std::jthread watcher([&](const std::stop_token& done) {
      while (!done.stop_requested() && !stop_requested())
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      cancel.request_stop();
    });
    try {
      tokens =
          survey_corpus(corpus, options, tokenizer, length_option, world.local_size(), cancel.get_token());
    } catch (const Cancelled&) {
      tokens = -1;
    }
  });
  const int64_t least = -largest_over_ranks(world, -tokens);
  if (least < 0) throw Stopped("Stopped by a signal during start-up");
  if (largest_over_ranks(world, tokens) == least) return tokens;
  throw SharedFailure(
      fmt::format("{} is longer on some ranks; every rank must see the same files", corpus.name), true);
}

int64_t survey_data(const JobConfig& config, const JobModel& model, const JobData& data,
                    ProcessGroup& world) {
  const std::optional<double> epochs = config.training.epochs;
  TokenOptions options = model.token_options(config);
  int64_t tokens = 0;
  for (const Dataset& corpus : data.corpora) {
    if (epochs || corpus.has_examples())
      tokens += survey_together(corpus, options, *model.tokenizer, "training.seq_len", world);
  }
  options.layout = {config.validation.seq_len + 1, config.training.packing};
  for (const ValidationSet& set : data.held_out) {
    if (set.data.has_examples())
      survey_together(set.data, options, *model.tokenizer, "validation.seq_len", world);
  }
  if (!epochs) return INT64_MAX;
  const double samples =
      *epochs * static_cast<double>(tokens) / static_cast<double>(config.training.seq_len + 1);
  constexpr double kMostSamples = 1e18;
  constexpr double kRounding = 1e-6;  // of a fraction of an epoch
  return static_cast<int64_t>(std::clamp(std::ceil(samples - kRounding), 1.0, kMostSamples));
}

int64_t last_step_for(int64_t samples, int64_t global_batch, const Start& start) {
  const JobConfig& config = start.config;
  Progress progress;
  if (start.saved_config) progress = start.checkpoint->index().progress;
  if (std::ranges::count(start.excluded, "dataloader") > 0) progress.data = {};
  if (progress.data.samples_consumed > 0 &&
      start.checkpoint->index().data.seq_len != config.training.seq_len && !config.checkpoint.allows("data"))
    refuse_data_change("training.seq_len has changed under training.epochs",
                       "the samples so far count as if they had the new length");
  const int64_t newly_skipped =
      config.checkpoint.enable_checkpoint == false
          ? 0
          : std::max<int64_t>(0, config.checkpoint.skip_samples - progress.skipped_samples);
  const int64_t left =
      samples - progress.data.samples_consumed - progress.data.samples_to_skip - newly_skipped;
  const int64_t steps = progress.step + ceil_div(std::max<int64_t>(left, 0), global_batch);
  if (steps < 1 || steps > INT32_MAX)
    refuse("training.epochs gives {} steps, but a run has from 1 to 2^31 - 1", steps);
  return steps;
}

}  // namespace titan
