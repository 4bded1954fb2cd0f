#include "torchtitan_cpp/data/survey.h"

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

double percent(int64_t part, int64_t whole) {
  return 100 * static_cast<double>(part) / static_cast<double>(whole);
}

void review_examples(const std::string& name, const ExampleTotals& totals, int64_t seq_len,
                     std::string_view length_option) {
  if (totals.examples == 0)
    refuse("{} holds no example with an answer to learn from, in {} records", name,
           format_count(totals.skipped));
  const int64_t lost = totals.labels - totals.kept.labels;
  const std::string cuts = fmt::format(
      "{} = {} cuts {} of the {} examples of {}, and with them {:.3g}% of the labels; all fit in {}",
      length_option, seq_len, format_count(totals.cut), format_count(totals.examples), name,
      percent(lost, totals.labels), totals.longest - 1);
  if (2 * lost > totals.labels) refuse("{}", cuts);
  if (totals.cut > 0) log_warning("{}", cuts);
  if (totals.skipped > 0)
    log_warning("{}: skipped {} records that have no answer", name, format_count(totals.skipped));
  log_info("{}: {} examples with {} counted tokens, in {} sequences of {}, which they fill to {:.1f}%", name,
           format_count(totals.examples), format_count(totals.kept.labels), format_count(totals.samples),
           seq_len, percent(totals.kept.inputs, totals.samples * seq_len));
}

}  // namespace

int64_t survey_corpus(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                      std::string_view length_option, int local_ranks, const std::stop_token& stop) {
  TokenSupply supply(options, tokenizer, local_ranks);
  for (const DataFile& file : corpus.files) supply.expect(corpus, file);
  int64_t tokens = 0;
  ExampleTotals totals;
  bool has_text = false;
  for (const DataFile& file : corpus.files) {
    const std::shared_ptr<const TokenFile> opened = supply.open(corpus, file, stop);
    tokens += opened->size();
    has_text = has_text || supply.has_text(*opened);
    if (const auto* packed = dynamic_cast<const PackedExamples*>(opened.get())) totals += packed->totals();
  }
  if (corpus.has_examples())
    review_examples(corpus.name, totals, options.layout.sample_tokens - 1, length_option);
  if (!has_text) refuse("{} is empty: it holds no text", corpus.name);
  return tokens;
}

}  // namespace titan
