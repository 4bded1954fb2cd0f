#include <algorithm>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/data/tokenize_ahead.h"

namespace titan {
namespace {

// Held-out data that has only a name is left to the job, since it needs little of it.
std::vector<Dataset> corpora_of(const JobConfig& config, bool with_held_out) {
  std::vector<Dataset> corpora = find_training_data(config);
  if (with_held_out && config.validation.enable && !config.validation.dataset_path.empty()) {
    corpora.push_back(find_validation_data(config));
  }
  return corpora;
}

}  // namespace

int tokenize_command(Arguments arguments) {
  std::vector<std::string> flags(arguments.begin(), arguments.end());
  const bool print = std::erase(flags, "--print") > 0;
  const bool list = std::erase(flags, "--list") > 0;
  const bool verify = std::erase(flags, "--verify") > 0;
  const JobConfig config = load_job_config(flags);
  const std::vector<Dataset> corpora = corpora_of(config, !print);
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
  if (!origin.weights && std::ranges::none_of(corpora, &Dataset::is_tokens))
    located.model = {.tokenizer_path = located.model.tokenizer_path};
  const JobModel model = resolve_job_model(located, origin);
  TokenOptions options = model.token_options(config);
  options.verify = verify;
  for (const Dataset& corpus : corpora) {
    const DatasetTotals totals = print ? print_documents(corpus, options, *model.tokenizer, stdout)
                                       : tokenize_ahead(corpus, options, *model.tokenizer);
    log_info("{}: {} documents, {} tokens{}", corpus.name, format_count(totals.documents),
             format_count(totals.tokens),
             totals.nulls > 0 ? fmt::format("; skipped {} null texts", format_count(totals.nulls)) : "");
  }
  return 0;
}

}  // namespace titan
