#include <algorithm>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/data/show_examples.h"
#include "torchtitan_cpp/data/survey.h"
#include "torchtitan_cpp/data/tokenize_ahead.h"

namespace titan {
namespace {

// Held-out data that has only a name is left to the job, since it needs little of it.
std::vector<Dataset> corpora_of(const JobConfig& config, bool with_held_out) {
  std::vector<Dataset> corpora = find_training_data(config);
  const JobConfig::Validation& validation = config.validation;
  if (with_held_out && validation.enable &&
      (!validation.dataset_path.empty() || !validation.datasets.empty())) {
    for (ValidationSet& set : find_validation_data(config)) {
      if (!set.data.files.front().fetch) corpora.push_back(std::move(set.data));
    }
  }
  return corpora;
}

void show(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer) {
  constexpr int kShown = 3;
  int number = 0;
  visit_examples(corpus, options, tokenizer, [&](std::span<const int32_t> example) {
    fmt::print("--- {}, {} {}: {} tokens, of which the {} in ⟦ ⟧ count\n{}\n", corpus.name,
               corpus.has_examples() ? "example" : "sample", ++number, example.size(),
               std::ranges::count_if(example, is_counted),
               marked_text(example, tokenizer, options.layout.sample_tokens));
    return number < kShown;
  });
  std::fflush(stdout);
}

void print_examples(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                    bool with_labels) {
  visit_examples(corpus, options, tokenizer, [&](std::span<const int32_t> example) {
    fmt::print("{}\n", example_json(example, with_labels));
    return true;
  });
}

void tokenize_documents(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                        bool print) {
  const DatasetTotals totals = print ? print_documents(corpus, options, tokenizer, stdout)
                                     : tokenize_ahead(corpus, options, tokenizer);
  log_info("{}: {} documents, {} tokens{}", corpus.name, format_count(totals.documents),
           format_count(totals.tokens),
           totals.nulls > 0 ? fmt::format("; skipped {} null texts", format_count(totals.nulls)) : "");
}

int run_tokenize(const CommandLine& line, const DeviceOpener& /*open_device*/) {
  const bool print = line.is_on("--print");
  const bool shows = line.is_on("--show");
  const bool with_labels = line.is_on("--labels");
  const bool list = line.is_on("--list");
  const bool verify = line.is_on("--verify");
  if (with_labels && !print) refuse("--labels needs --print");
  const JobConfig config = load_job_config(line.job_flags());
  const std::vector<Dataset> corpora = corpora_of(config, !print && !shows);
  for (const Dataset& corpus : corpora) {
    for (const std::string& note : corpus.notes) log_warning("{}", note);
  }
  if (list) {
    for (const Dataset& corpus : corpora) {
      for (const DataFile& file : corpus.files) fmt::print("{}\t{}\n", name_of(file.format), file.path);
    }
    return 0;
  }

  JobConfig located = locate_models(config, ModelPart::kAllButWeights);
  const ModelOrigin origin = origin_of_new_run(located);
  // Text does not depend on the model, which need not suit the tokenizer yet.
  if (!origin.weights && std::ranges::none_of(corpora, &Dataset::is_ids))
    located.model = {.tokenizer_path = located.model.tokenizer_path,
                     .chat_template = located.model.chat_template};
  const JobModel model = resolve_job_model(located, origin);
  TokenOptions options =
      model.token_options(origin.weights ? with_settled_options(config, model.args) : config);
  options.verify = verify;
  for (const Dataset& corpus : corpora) {
    if (shows) show(corpus, options, *model.tokenizer);
    if (print && corpus.has_examples()) {
      print_examples(corpus, options, *model.tokenizer, with_labels);
    } else if (corpus.has_examples()) {
      survey_corpus(corpus, options, *model.tokenizer, "training.seq_len");
    } else if (!shows) {
      tokenize_documents(corpus, options, *model.tokenizer, print && !with_labels);
      if (with_labels) refuse("--labels is for fine-tuning examples, and {} holds documents", corpus.name);
    }
  }
  return 0;
}

}  // namespace

Command tokenize_command() {
  return {
      .name = "tokenize",
      .summary = "Tokenize a job's data ahead of training, or show what it holds.",
      .details = "Give it the job's own options, so that the job finds the tokens in the cache.",
      .example = "titan tokenize --training.dataset_path=corpus --model.tokenizer_path=openai-community/gpt2",
      .flags = {{"--show", "", "Print a few examples, with the tokens that count marked."},
                {"--print", "", "Print the ids of every document or example."},
                {"--labels", "", "With --print, print the labels too."},
                {"--list", "", "Only list the files, with their formats."},
                {"--verify", "", "Also read what is cached already, and replace what is damaged."}},
      .takes_job_options = true,
      .run = run_tokenize};
}

}  // namespace titan
