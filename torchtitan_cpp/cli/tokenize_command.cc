#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/data/tokenize_ahead.h"
#include "torchtitan_cpp/models/llama_args.h"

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
  if (list) {
    for (const Dataset& corpus : corpora) {
      for (const DataFile& file : corpus.files) fmt::print("{}\t{}\n", name_of(file.format), file.path);
    }
    return 0;
  }

  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(config.model.tokenizer_path);
  for (const Dataset& corpus : corpora) {
    TokenOptions options{.text_field = config.training.text_field,
                         .cache_dir = config.training.token_cache_dir,
                         .verify = verify};
    if (corpus.files.front().format == DataFormat::kTokenFile) {
      options.vocab_size = resolve_llama_args(config, tokenizer->vocab_size()).vocab_size;
    }
    const DatasetTotals totals = print ? print_documents(corpus, options, *tokenizer, stdout)
                                       : tokenize_ahead(corpus, options, *tokenizer);
    log_info("{}: {} documents, {} tokens", corpus.name, format_count(totals.documents),
             format_count(totals.tokens));
  }
  return 0;
}

}  // namespace titan
