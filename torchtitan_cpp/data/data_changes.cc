#include "torchtitan_cpp/data/data_changes.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/corpus_pass.h"
#include "torchtitan_cpp/data/file_matching.h"

namespace titan {
namespace {

using Matches = std::vector<std::optional<FileMatch>>;

// The saved corpus that one of the job's continues.
struct Predecessor {
  size_t corpus;
  Matches matches;
};

using Listing = std::vector<std::pair<std::string_view, int64_t>>;  // names and sizes

Listing listing_of(const auto& files) {
  Listing listing;
  for (const auto& file : files) {
    if constexpr (requires { file.is_absent; }) {
      if (file.is_absent) continue;
    }
    listing.emplace_back(base_name(file.path), file.bytes);
  }
  return listing;
}

std::string describe_listing(const Listing& listing) {
  int64_t bytes = 0;
  for (const auto& [name, size] : listing) bytes += size;
  return fmt::format("{} file{} of {} bytes", listing.size(), listing.size() == 1 ? "" : "s",
                     format_count(bytes));
}

class Carrier {
 public:
  Carrier(const DataPosition& saved, const std::vector<Dataset>& corpora, int64_t sample_tokens,
          bool may_guess, TokenSupply& supply)
      : saved_(saved.corpora),
        corpora_(corpora),
        sample_tokens_(sample_tokens),
        may_guess_(may_guess),
        supply_(supply),
        predecessors_(corpora.size()),
        is_continued_(saved_.size()),
        result_{{saved.samples_consumed, saved.samples_to_skip}} {}

  CarriedOver carry() && {
    find_predecessors();
    if (!may_guess_) refuse_replacements();
    bool is_same_mixture = true;
    std::vector<CorpusPosition>& positions = result_.position.corpora;
    for (size_t i = 0; i < corpora_.size(); ++i) {
      const Dataset& corpus = corpora_[i];
      const std::optional<Predecessor>& predecessor = predecessors_[i];
      CorpusPosition& position = positions.emplace_back();
      if (predecessor) position = moved(saved_[predecessor->corpus], predecessor->matches, corpus);
      const double weight = predecessor ? position.weight : 0;
      if (weight != corpus.weight)
        note(corpus.name, weight == 0 ? "unused" : fmt::format("weight {}", weight),
             fmt::format("weight {}", corpus.weight));
      is_same_mixture = is_same_mixture && weight == corpus.weight;
      position.name = corpus.name;
      position.weight = corpus.weight;
    }
    for (size_t old = 0; old < saved_.size(); ++old) {
      if (is_continued_[old]) continue;
      if (saved_[old].weight > 0)
        note(saved_[old].name, fmt::format("weight {}", saved_[old].weight), "unused");
      is_same_mixture = is_same_mixture && saved_[old].weight == 0;
      positions.emplace_back(saved_[old]).weight = 0;
    }
    // Otherwise a corpus whose weight has risen would take every sample until it had caught up.
    for (CorpusPosition& position : positions) position.samples = is_same_mixture ? position.samples : 0;
    return std::move(result_);
  }

 private:
  void note(const std::string& corpus, std::string from, std::string to) {
    result_.changes.push_back({corpus, std::move(from), std::move(to)});
  }

  // By name, or else by the files that they share. The parts of a corpus that was split each continue it.
  void find_predecessors() {
    for (size_t i = 0; i < corpora_.size(); ++i) {
      for (size_t old = 0; old < saved_.size() && !predecessors_[i]; ++old) {
        if (is_continued_[old] || saved_[old].name != corpora_[i].name) continue;
        predecessors_[i] = {old, match_files(saved_[old], corpora_[i], supply_)};
        is_continued_[old] = true;
      }
    }
    const std::vector<bool> has_its_name = is_continued_;
    for (size_t i = 0; i < corpora_.size(); ++i) {
      const bool is_found = predecessors_[i].has_value();
      for (size_t old = 0; old < saved_.size(); ++old) {
        if (!has_its_name[old] && !(is_found && saved_[old].weight == 0)) consider(i, old);
      }
    }
  }

  void consider(size_t i, size_t old) {
    Matches matches = match_files(saved_[old], corpora_[i], supply_);
    if (std::ranges::none_of(matches, [](const auto& match) { return match && match->tokens > 0; })) return;
    if (std::optional<Predecessor>& predecessor = predecessors_[i]; !predecessor) {
      predecessor = {old, std::move(matches)};
      is_continued_[old] = true;
    } else if (!may_guess_) {
      refuse_data_change(fmt::format("{} joins files of {} and of {}, which were read apart",
                                     corpora_[i].name, saved_[predecessor->corpus].name, saved_[old].name),
                         "what was read of the second is read again");
    }
  }

  // A new file may hold the text of one that has vanished.
  void refuse_replacements() const {
    std::vector<std::set<size_t>> matched(saved_.size());
    std::multiset<int64_t> unread_sizes;
    const DataFile* added = nullptr;
    for (const CorpusPosition& corpus : saved_) {
      for (const FileProgress& file : corpus.files) {
        if (!file.read) unread_sizes.insert(file.bytes);
      }
    }
    for (size_t i = 0; i < corpora_.size(); ++i) {
      const std::optional<Predecessor>& predecessor = predecessors_[i];
      std::set<int64_t> known;
      for (size_t old = 0; predecessor && old < predecessor->matches.size(); ++old) {
        if (const std::optional<FileMatch>& match = predecessor->matches[old]) {
          known.insert(match->file);
          matched[predecessor->corpus].insert(old);
        }
      }
      if (added == nullptr) added = find_added(corpora_[i], predecessor, known, unread_sizes);
    }
    for (size_t old = 0; old < saved_.size() && added != nullptr; ++old) {
      if (const FileProgress* lost = find_lost(saved_[old], matched[old])) {
        refuse_data_change(
            fmt::format("{}, which the run has read, is gone, and {} is new and may hold the same text",
                        lost->path, added->path),
            "new files are read from their beginning");
      }
    }
  }

  const DataFile* find_added(const Dataset& corpus, const std::optional<Predecessor>& predecessor,
                             const std::set<int64_t>& known,
                             const std::multiset<int64_t>& unread_sizes) const {
    if (predecessor && saved_[predecessor->corpus].files.empty()) return nullptr;
    for (int64_t file = 0; file < std::ssize(corpus.files); ++file) {
      if (!known.contains(file) && !unread_sizes.contains(corpus.files[file].bytes))
        return &corpus.files[file];
    }
    return nullptr;
  }

  static const FileProgress* find_lost(const CorpusPosition& corpus, const std::set<size_t>& matched) {
    for (size_t old = 0; old < corpus.files.size() && corpus.weight > 0; ++old) {
      const FileProgress& file = corpus.files[old];
      std::error_code ignored;
      if (file.read && file.bytes > 0 && !file.is_absent && !matched.contains(old) &&
          !std::filesystem::exists(file.path, ignored))
        return &file;
    }
    return nullptr;
  }

  // `before`, in terms of the files that the corpus has now.
  CorpusPosition moved(const CorpusPosition& before, const Matches& matches, const Dataset& corpus) {
    CorpusPosition position = before;
    if (before.files.empty()) return position;
    const Listing was = listing_of(before.files);
    const Listing is = listing_of(corpus.files);
    if (was != is) {
      const bool is_renamed = describe_listing(was) == describe_listing(is);
      note(corpus.name, describe_listing(was),
           is_renamed ? "the same under other names" : describe_listing(is));
    }
    position.files.clear();
    for (const DataFile& file : corpus.files) position.files.push_back({file.path, file.bytes});
    for (size_t old = 0; old < matches.size(); ++old) {
      if (const std::optional<FileMatch>& match = matches[old]) {
        position.files[match->file] = moved(before.files[old], *match, corpus);
      } else if (before.files[old].read) {
        position.files.emplace_back(before.files[old]).is_absent = true;
      }
    }
    for (Stretch& stretch : position.open) {
      if (stretch.file == Stretch::kHole) continue;
      const std::optional<FileMatch>& match = matches.at(stretch.file);
      stretch.file = match && match->kind == FileMatch::kSame ? match->file : Stretch::kHole;
    }
    if (position.window.taken > 0 && position.window.sample_tokens != sample_tokens_) close_window(position);
    return position;
  }

  FileProgress moved(const FileProgress& before, const FileMatch& match, const Dataset& corpus) {
    const DataFile& file = corpus.files[match.file];
    FileProgress progress{file.path,    file.bytes,    before.read,
                          match.tokens, before.digest, before.token_digest};
    if (file.bytes != before.bytes || before.digest.empty()) progress.digest = sampled_digest(file);
    if (match.kind == FileMatch::kSame) return progress;
    const bool was_counted = before.tokens != FileProgress::kUncounted;
    note(file.path, was_counted ? fmt::format("{} tokens", format_count(before.tokens)) : "its tokens",
         fmt::format("{} others", format_count(match.tokens)));
    if (match.kind == FileMatch::kEdited) {
      if (!may_guess_)
        refuse_data_change(fmt::format("the part of {} that the run has read has been edited", file.path),
                           "that file is read from its beginning");
      return {file.path, file.bytes};
    }
    if (!may_guess_)
      refuse_data_change(
          fmt::format("{} gives other tokens than those that the run was reading{}", file.path,
                      corpus.has_examples() ? ", as after a change of the chat template, training.seq_len, "
                                              "training.packing or the shuffle"
                                            : ""),
          "reading goes on from the same fraction of it");
    const double fraction = static_cast<double>(before.read.value_or(0)) /
                            static_cast<double>(std::max({int64_t{1}, before.read.value_or(0),
                                                          was_counted ? before.tokens : match.tokens}));
    const int64_t unit = corpus.has_examples() ? sample_tokens_ : 1;
    progress.read = static_cast<int64_t>(fraction * static_cast<double>(match.tokens)) / unit * unit;
    progress.token_digest = digest_of_tokens(*supply_.open(corpus, file, {}), *progress.read);
    return progress;
  }

  void close_window(CorpusPosition& position) const {
    if (!may_guess_) {
      refuse_data_change(fmt::format("training.seq_len was {}, and the shuffled samples that are left of {} "
                                     "cannot be cut to another length",
                                     position.window.sample_tokens - 1, position.name),
                         fmt::format("the {} samples left in the current window are skipped",
                                     format_count(position.window.samples - position.window.taken)));
    }
    position.place += std::ssize(position.open) - 1;
    position.open.erase(position.open.begin(), position.open.end() - 1);
    position.open.front().first = position.open.front().end;
    position.window = {};
  }

  const std::vector<CorpusPosition>& saved_;
  const std::vector<Dataset>& corpora_;
  int64_t sample_tokens_;
  bool may_guess_;
  TokenSupply& supply_;
  std::vector<std::optional<Predecessor>> predecessors_;
  std::vector<bool> is_continued_;
  CarriedOver result_;
};

}  // namespace

void refuse_data_change(const std::string& finding, std::string_view effect) {
  refuse(
      "{}, so it is not known what would be repeated or skipped. Undo that, or add data to "
      "checkpoint.allow_changes, and {}",
      finding, effect);
}

CarriedOver carry_over(const DataPosition& saved, const std::vector<Dataset>& corpora, int64_t sample_tokens,
                       bool may_guess, TokenSupply& supply) {
  if (saved.corpora.empty()) return {saved};
  return Carrier(saved, corpora, sample_tokens, may_guess, supply).carry();
}

}  // namespace titan
