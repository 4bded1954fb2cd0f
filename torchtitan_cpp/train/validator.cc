#include "torchtitan_cpp/train/validator.h"

#include <algorithm>
#include <utility>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/await_data.h"
#include "torchtitan_cpp/train/batch_buffer.h"
#include "torchtitan_cpp/train/stop_signals.h"

namespace titan {
namespace {

LoaderOptions held_out_data(const JobPlan& plan, const JobModel& model, int local_ranks) {
  const JobConfig::Training& training = plan.config().training;
  const JobConfig::Validation& validation = plan.config().validation;
  const int ranks = plan.dims().dp();
  return {.corpora = {find_validation_data(plan.config())},
          .tokens = model.token_options(plan.config()),
          .seq_len = validation.seq_len,
          .sharding = {plan.mesh().dp_rank(), ranks, validation.local_batch_size * ranks},
          .max_documents = max_documents_of(training, validation.seq_len),
          .logs_new_passes = false,
          .takes_digests = false,
          .local_ranks = local_ranks};
}

int64_t same_on_all_ranks(ProcessGroup& world, int64_t samples) {
  const std::vector<std::string> counts = world.all_gather(std::to_string(samples));
  if (std::ranges::count(counts, counts.front()) == std::ssize(counts)) return samples;
  throw SharedFailure("the held-out data ends sooner on some ranks; every rank must see the same files",
                      true);
}

}  // namespace

Validator::Validator(const JobPlan& plan, const JobModel& model, ProcessGroup& world)
    : plan_(plan),
      options_(plan.config().validation),
      world_(world),
      marks_(document_marks(*model.tokenizer, model.rules)),
      loader_(held_out_data(plan, model, world.local_size()), *model.tokenizer) {
  for (const std::string& note : loader_.corpora().front().notes) log_info("{}", note);
  log_info("Held-out data: {}", loader_.description());
}

bool Validator::check_data() {
  if (!await_data(world_, loader_)) return false;
  agree(world_, [&] {
    loader_.next_step();
    if (loader_.samples_in_first_pass() == 0) {
      refuse("the held-out data, {}, has no more tokens than validation.seq_len = {}; lower that",
             loader_.description(), options_.seq_len);
    }
    loader_.restart();
  });
  return true;
}

bool Validator::is_due(int64_t step) const {
  return step == 1 || step % options_.freq == 0 || step == plan_.config().training.steps;
}

std::optional<double> Validator::measure_loss(Engine& engine) {
  const Stopwatch clock;
  const int64_t batch = options_.local_batch_size;
  double sum = 0;
  int64_t samples = 0;
  for (const int64_t most = options_.steps < 0 ? INT64_MAX : options_.steps * batch; samples < most;) {
    if (largest_over_ranks(world_, stop_requested() ? 1 : 0) > 0 || !await_data(world_, loader_)) {
      log_warning("A stop signal cut this validation short, so it has no loss");
      loader_.restart();
      return std::nullopt;
    }
    std::vector<int32_t> tokens = loader_.next_step();
    // The loader fills a last batch from the next pass. Those samples are dropped, so ranks may get few or
    // none.
    const int64_t fresh =
        std::min(same_on_all_ranks(world_, loader_.samples_in_first_pass()), most - samples);
    if (fresh == 0) break;
    tokens.resize(std::clamp(fresh - plan_.mesh().dp_rank() * batch, int64_t{0}, batch) *
                  (options_.seq_len + 1));
    sum += engine.sum_validation_losses(std::move(tokens), marks_);
    samples += fresh;
  }
  loader_.restart();
  if (!std::exchange(has_logged_size_, true)) {
    log_info("Validation reads {} sequences of {} tokens, and took {:.2f} s", format_count(samples),
             options_.seq_len, clock.seconds());
  }
  return sum / static_cast<double>(samples * options_.seq_len);
}

}  // namespace titan
