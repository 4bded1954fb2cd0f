#include "torchtitan_cpp/train/evaluator.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/packing.h"
#include "torchtitan_cpp/data/progress_bar.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/await_data.h"
#include "torchtitan_cpp/train/epochs.h"
#include "torchtitan_cpp/train/stop_signals.h"
#include "torchtitan_cpp/train/validator.h"
#include "torchtitan_cpp/train/verify_job.h"
#include "torchtitan_cpp/train/weights.h"

namespace titan {
namespace {

// Each choice of a batch has a sum of its own, so their number is bounded.
int64_t most_choices_per_sequence(const JobConfig::Training& training) {
  constexpr int64_t kUsualLeastTokens = 16;
  const int64_t most = training.packing ? ceil_div(training.seq_len, kUsualLeastTokens) : 1;
  return training.max_documents_per_sequence > 0 ? std::min(most, training.max_documents_per_sequence) : most;
}

// The config may be that of a training job.
JobConfig for_scoring(JobConfig config) {
  JobConfig::Training& training = config.training;
  if (!training.dataset_mixture.empty())
    refuse("`titan eval` scores one corpus, not training.dataset_mixture; name it in training.dataset_path");
  if (!config.given.contains("training.dataset_split")) training.dataset_split = "validation";
  training.global_batch_size = -1;
  training.shuffle = false;
  training.frozen_modules.clear();
  if (config.lora.adapter_path.empty()) config.lora = {};
  config.validation = {};
  return config;
}

void verify_saved_model(const JobConfig& located, ProcessGroup& world) {
  const std::string& folder = located.checkpoint.initial_load_path;
  if (!is_checkpoint(folder)) return;
  const Checkpoint checkpoint(folder);
  if (checkpoint.index().lora && !located.lora.adapter_path.empty())
    refuse("{} has adapters of its own, to which those of lora.adapter_path would be added; leave that out",
           folder);
  checkpoint.verify(world.rank(), world.size());
  verify_base(checkpoint, located.checkpoint.base_path, world.rank(), world.size());
}

// The share of the questions whose answer has the least loss, or the least for each character. Of equals, the
// first is taken. `losses` has those of all the choices.
double accuracy_of(const std::vector<Question>& questions, std::span<const double> losses,
                   bool per_character) {
  int64_t right = 0;
  for (const Question& question : questions) {
    const auto cost = [&](int64_t i) {
      return losses[i] / static_cast<double>(per_character ? question.choices[i].characters : 1);
    };
    right += std::ranges::min(std::views::iota(int64_t{0}, std::ssize(question.choices)), {}, cost) ==
                     question.answer
                 ? 1
                 : 0;
    losses = losses.subspan(question.choices.size());
  }
  return static_cast<double>(right) / static_cast<double>(questions.size());
}

void refuse_unless_finite(double loss) {
  if (!std::isfinite(loss)) throw SharedFailure("the model's loss is not finite", true);
}

}  // namespace

Evaluator::Evaluator(JobConfig config, ProcessGroup& world, const DeviceOpener& open_device,
                     FlightRecorder* recorder)
    : config_(std::move(config)), world_(world) {
  world_.set_timeout(static_cast<double>(config_.comm.init_timeout_seconds));
  agree(world_, [&] {
    for (const std::string& note : review_options(config_)) log_warning("{}", note);
    config_ = for_scoring(config_);
  });
  const JobConfig located = fetch_models(config_, ModelPart::kAll, world_);
  agree_patiently(world_, [&] { settle(located); });
  device_ = open_job_device(config_, open_device, world_);
  const DeviceInfo device = planning_info(*device_, world_);
  agree(world_, [&] {
    if (data_.records == RecordKind::kChoices) {
      const int64_t sequences =
          config_.training.batch_size * resolve_parallel_dims(config_, model_.args, world_.size()).dp();
      config_.workload.validation_groups = sequences * most_choices_per_sequence(config_.training);
    }
    plan_ = std::make_unique<JobPlan>(config_, model_.args, device, world_.rank(), world_.size());
    refuse_unless_fits(*plan_, device);
  });
  if (data_.records == RecordKind::kChoices) {
    agree_patiently(world_, [&] {
      questions_ = read_questions(data_, model_.token_options(config_), *model_.tokenizer);
    });
  } else {
    tokens_ =
        survey_together(data_, model_.token_options(config_), *model_.tokenizer, "training.seq_len", world_);
  }
  verify_job(*plan_, world_);
  agree(world_, [&] { engine_ = std::make_unique<Engine>(*plan_, *device_, recorder); });
  agree_patiently(world_, [&] {
    verify_saved_model(located, world_);
    write_weights(*engine_, starting_weights(config_, model_.args, located.checkpoint.initial_load_path),
                  loading_threads(world_));
  });
  engine_->connect(world_);
  engine_->start();
  log_info("Scoring {} on {}, in sequences of {} tokens and in {}, on {}",
           config_.checkpoint.initial_load_path, describe(std::vector{data_}), config_.training.seq_len,
           config_.training.mixed_precision_param, device.name);
}

void Evaluator::settle(const JobConfig& located) {
  model_ = resolve_job_model(located, origin_of_new_run(located));
  const JobData data = find_job_data(config_);
  refuse_unsuitable_data(config_, model_, data);
  data_ = data.corpora.front();
  for (const std::string& note : data_.notes) log_warning("{}", note);
  settle_options(config_, model_.args);
  config_.validation = {
      .enable = true, .local_batch_size = config_.training.batch_size, .seq_len = config_.training.seq_len};
  config_.workload.validates_on_examples = data_.has_examples();
}

std::string Evaluator::evaluate() {
  return data_.records == RecordKind::kChoices ? score_choices() : score_text();
}

void Evaluator::stop_if_requested() {
  if (largest_over_ranks(world_, stop_requested() ? 1 : 0) > 0)
    throw Stopped("Stopped by a signal, with no score");
}

std::string Evaluator::score_text() {
  DataLoader loader(held_out_loading(data_, *plan_, model_, world_.local_size()), *model_.tokenizer);
  const int64_t share = config_.training.batch_size * (config_.training.seq_len + 1);
  ProgressBar bar("Scoring");
  LossTally tally;
  for (int64_t first = 0; first < tokens_; first += share * plan_->dims().dp()) {
    bar.show(static_cast<double>(first) / static_cast<double>(tokens_));
    do {
      stop_if_requested();
    } while (!await_data(world_, loader));
    tally.add(*engine_, loader.next_step(), tokens_ - first - (share * plan_->mesh().dp_rank()));
  }
  const int64_t labels = tally.labels(plan_->dims(), world_);
  if (labels == 0) throw SharedFailure(data_.name + " has too few tokens to predict one", true);
  const double loss = tally.sum() / static_cast<double>(labels);
  refuse_unless_finite(loss);
  return nlohmann::ordered_json{{"loss", loss}, {"perplexity", std::exp(loss)}, {"tokens", labels}}.dump();
}

std::string Evaluator::score_choices() {
  std::vector<const Choice*> choices;
  std::vector<int64_t> lengths;
  for (const Question& question : questions_) {
    for (const Choice& choice : question.choices)
      lengths.push_back(std::ssize(choices.emplace_back(&choice)->tokens));
  }
  const int64_t length = config_.training.seq_len + 1;
  const int64_t batch = config_.training.batch_size;
  const int64_t global_batch = plan_->global_batch();
  const std::vector<std::vector<int64_t>> sequences =
      pack(lengths, length, most_choices_per_sequence(config_.training));
  std::vector<double> losses(choices.size());
  ProgressBar bar("Scoring");
  for (int64_t first = 0; first < std::ssize(sequences); first += global_batch) {
    bar.show(static_cast<double>(first) / static_cast<double>(sequences.size()));
    stop_if_requested();
    std::vector<int32_t> tokens(global_batch * length, kPadding);
    std::vector<int32_t> groups(tokens.size());
    std::vector<int64_t> members;  // the choice of each group
    for (int64_t i = 0; i < std::min(global_batch, std::ssize(sequences) - first); ++i) {
      int64_t at = i * length;
      for (const int64_t choice : sequences[first + i]) {
        std::ranges::copy(choices[choice]->tokens, tokens.begin() + at);
        std::fill_n(groups.begin() + at, lengths[choice], static_cast<int32_t>(members.size()));
        members.push_back(choice);
        at += lengths[choice];
      }
    }
    const std::vector<float> sums = engine_->sum_validation_losses(
        Samples{tokens, groups}.part(plan_->mesh().dp_rank() * batch * length, batch * length));
    for (size_t group = 0; group < members.size(); ++group)
      refuse_unless_finite(losses[members[group]] = sums[group]);
  }
  return nlohmann::ordered_json{{"accuracy", accuracy_of(questions_, losses, false)},
                                {"accuracy_norm", accuracy_of(questions_, losses, true)},
                                {"examples", questions_.size()}}
      .dump();
}

}  // namespace titan
