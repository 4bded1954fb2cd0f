#include "torchtitan_cpp/data/data_changes.h"

#include <span>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/data/corpus_stream.h"

namespace titan {
namespace {

CorpusSource source_of(const Dataset& corpus, int64_t files) {
  std::string names;
  std::string sizes;
  for (const DataFile& file : std::span(corpus.files).first(files)) {
    names += file.path.substr(file.path.rfind('/') + 1) + '\n';
    sizes += std::to_string(file.bytes) + '\n';
  }
  return {corpus.name, corpus.weight, files, checksum_of(names), checksum_of(sizes)};
}

// How a corpus relates to one that was saved; the closer, the earlier. Several corpora of a mixture may have
// files of the same names and sizes, so the path counts too.
enum Likeness : uint8_t { kSame, kAltered, kMoved, kMovedAndAltered, kUnrelated };

Likeness likeness(const Dataset& corpus, const CorpusSource& before, const CorpusPosition& saved,
                  std::optional<int64_t> shuffle_seed) {
  const int64_t files = std::ssize(corpus.files);
  // More files would be shuffled into another order.
  if (files < before.files || (shuffle_seed && files > before.files)) return kUnrelated;
  if (saved.file < 0 || saved.file >= before.files) return kUnrelated;
  const CorpusSource now = source_of(corpus, before.files);
  if (now.names_digest != before.names_digest) return kUnrelated;
  const bool has_moved = now.name != before.name;
  if (now.sizes_digest == before.sizes_digest && files == before.files) return has_moved ? kMoved : kSame;
  if (file_at(corpus, shuffle_seed, saved.epoch, saved.file).bytes != saved.file_bytes) return kUnrelated;
  return has_moved ? kMovedAndAltered : kAltered;
}

void log_alteration(const Dataset& corpus, const CorpusSource& before) {
  if (std::ssize(corpus.files) > before.files) {
    log_warning("the data has changed: {} files now follow the {} that {} had",
                std::ssize(corpus.files) - before.files, before.files, before.name);
  }
  if (source_of(corpus, before.files).sizes_digest != before.sizes_digest) {
    log_warning(
        "the data has changed: files of {} have other sizes, but not the one being read, so it goes on",
        corpus.name);
  }
}

// For each corpus, the saved one that it continues.
std::vector<std::optional<size_t>> find_origins(const DataPosition& saved, const DataSource& before,
                                                const std::vector<Dataset>& corpora) {
  std::vector<std::optional<size_t>> origins(corpora.size());
  std::vector<bool> is_taken(before.corpora.size());
  for (const Likeness wanted : {kSame, kAltered, kMoved, kMovedAndAltered}) {
    for (size_t i = 0; i < corpora.size(); ++i) {
      for (size_t j = 0; j < before.corpora.size() && !origins[i]; ++j) {
        if (is_taken[j] ||
            likeness(corpora[i], before.corpora[j], saved.corpora[j], before.shuffle_seed) != wanted)
          continue;
        origins[i] = j;
        is_taken[j] = true;
      }
    }
  }
  return origins;
}

}  // namespace

std::vector<CorpusSource> sources_of(const std::vector<Dataset>& corpora) {
  std::vector<CorpusSource> sources;
  sources.reserve(corpora.size());
  for (const Dataset& corpus : corpora) sources.push_back(source_of(corpus, std::ssize(corpus.files)));
  return sources;
}

DataPosition carry_over(const DataPosition& saved, const DataSource& before,
                        const std::vector<Dataset>& corpora, std::optional<int64_t> shuffle_seed) {
  if (saved.corpora.empty()) return saved;
  if (saved.corpora.size() != before.corpora.size()) {
    refuse("the checkpoint has places in {} corpora, but lists {}", saved.corpora.size(),
           before.corpora.size());
  }
  DataPosition position{saved.samples_consumed, saved.samples_to_skip,
                        std::vector<CorpusPosition>(corpora.size())};
  if (shuffle_seed != before.shuffle_seed) {
    log_warning("training.shuffle or debug.seed has changed, so the data starts from its beginning");
    return position;
  }
  const std::vector<std::optional<size_t>> origins = find_origins(saved, before, corpora);
  bool is_same_mixture = corpora.size() == before.corpora.size();
  for (size_t i = 0; i < corpora.size(); ++i) {
    is_same_mixture =
        is_same_mixture && origins[i] && corpora[i].weight == before.corpora[*origins[i]].weight;
    if (origins[i]) {
      position.corpora[i] = saved.corpora[*origins[i]];
      log_alteration(corpora[i], before.corpora[*origins[i]]);
    } else {
      log_warning(
          "the data has changed: the run has not read these files of {}, so it starts from its beginning",
          corpora[i].name);
    }
  }
  if (is_same_mixture) return position;
  // Otherwise a corpus whose weight has risen would take every sample until it had caught up.
  for (CorpusPosition& corpus : position.corpora) corpus.samples = 0;
  if (corpora.size() > 1 || before.corpora.size() > 1) {
    log_warning("the mixture has changed: its weights hold from here on");
  }
  return position;
}

}  // namespace titan
