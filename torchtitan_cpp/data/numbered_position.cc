#include "torchtitan_cpp/data/numbered_position.h"

#include <algorithm>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/data/corpus_stream.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan {
namespace {

std::optional<CorpusPosition> position_in(Dataset corpus, const NumberedPosition& saved,
                                          const Sampling& sampling, const TokenOptions& options,
                                          const Tokenizer& tokenizer) {
  if (saved.file < 0 || saved.file >= saved.files || std::ssize(corpus.files) < saved.files)
    return std::nullopt;
  corpus.files.resize(saved.files);
  corpus.name = saved.name;
  corpus.weight = saved.weight;
  std::string names;
  for (const DataFile& file : corpus.files) names.append(base_name(file.path)) += '\n';
  const std::vector<int64_t> order = file_order(corpus, sampling.shuffle_seed, saved.epoch);
  const int64_t current = order[saved.file];
  if (checksum_of(names) != saved.names_digest || corpus.files[current].bytes != saved.file_bytes)
    return std::nullopt;

  CorpusPosition start{.samples = saved.samples,
                       .epoch = saved.epoch,
                       .place = saved.file,
                       .open = {{current, saved.token, saved.token}}};
  for (const DataFile& file : corpus.files) start.files.push_back({file.path, file.bytes});
  for (const int64_t finished : std::span(order).first(saved.file)) {
    start.files[finished].read = 0;  // of 0 tokens, since their number is not known
    start.files[finished].digest = sampled_digest(corpus.files[finished]);
  }
  start.files[current].read = saved.token;
  start.files[current].tokens = saved.file_tokens;
  const int64_t sample_tokens = sampling.seq_len + 1;
  if (saved.window_taken > 0) start.window = {0, saved.window_taken / sample_tokens, sample_tokens};

  TokenSupply supply(options, tokenizer, 1);
  if (supply.open(corpus, corpus.files[current], {})->size() != saved.file_tokens) return std::nullopt;
  CorpusStream stream(corpus, {sample_tokens, sampling.shuffle_seed}, start, supply, {});
  stream.seek();
  return position_at(stream.mark(), corpus);
}

}  // namespace

std::optional<CorpusPosition> upgrade_position(const NumberedPosition& saved, const Sampling& sampling,
                                               const std::vector<Dataset>& listings,
                                               const TokenOptions& options, const Tokenizer& tokenizer) {
  if (saved.file_tokens == 0) return CorpusPosition{.name = saved.name, .weight = saved.weight};
  std::vector<Dataset> candidates = listings;
  std::ranges::stable_partition(candidates, [&](const Dataset& corpus) { return corpus.name == saved.name; });
  for (const Dataset& corpus : candidates) {
    if (auto position = position_in(corpus, saved, sampling, options, tokenizer)) return position;
  }
  return std::nullopt;
}

}  // namespace titan
