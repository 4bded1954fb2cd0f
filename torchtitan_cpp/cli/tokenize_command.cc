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

}  // namespace

int tokenize_command(Arguments arguments) {
  std::vector<std::string> flags(arguments.begin(), arguments.end());
  const bool print = std::erase(flags, "--print") > 0;
  const bool shows = std::erase(flags, "--show") > 0;
  const bool with_labels = std::erase(flags, "--labels") > 0;
  const bool list = std::erase(flags, "--list") > 0;
  const bool verify = std::erase(flags, "--verify") > 0;
  if (with_labels && !print) refuse("--labels needs --print");
  const JobConfig config = load_job_config(flags);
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

}  // namespace titan
