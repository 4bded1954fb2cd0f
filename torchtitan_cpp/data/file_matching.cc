#include "torchtitan_cpp/data/file_matching.h"

#include <map>
#include <set>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/corpus_pass.h"

namespace titan {
namespace {

class FileMatcher {
 public:
  FileMatcher(const CorpusPosition& saved, const Dataset& corpus, TokenSupply& supply)
      : saved_(saved),
        corpus_(corpus),
        supply_(supply),
        matches_(saved.files.size()),
        is_taken_(corpus.files.size()),
        digests_(corpus.files.size()) {
    for (const Stretch& stretch : saved.open) open_.insert(stretch.file);
  }

  // Copies have the same digest, so the surer signs come first.
  std::vector<std::optional<FileMatch>> match() && {
    const auto path = [](const auto& file) { return file.path; };
    match_by(path, &FileMatcher::by_bytes);
    match_by([](const auto& file) { return fmt::format("{} {}", file.bytes, base_name(file.path)); },
             &FileMatcher::by_bytes);
    match_by([](const auto& file) { return std::to_string(file.bytes); }, &FileMatcher::by_bytes);
    match_by(path, &FileMatcher::by_path);
    match_by([](const auto& file) { return FileName(file.path).stem; }, &FileMatcher::by_tokens);
    return std::move(matches_);
  }

 private:
  using Test = std::optional<FileMatch> (FileMatcher::*)(int64_t, int64_t);

  void match_by(const auto& key_of, Test test) {
    std::map<std::string, std::vector<int64_t>> files;
    for (int64_t file = 0; file < std::ssize(corpus_.files); ++file) {
      if (!is_taken_[file]) files[key_of(corpus_.files[file])].push_back(file);
    }
    for (int64_t old = 0; old < std::ssize(saved_.files); ++old) {
      if (!saved_.files[old].read || matches_[old]) continue;
      for (const int64_t file : files[key_of(saved_.files[old])]) {
        if (!is_taken_[file]) matches_[old] = (this->*test)(old, file);
        if (!matches_[old]) continue;
        is_taken_[file] = true;
        break;
      }
    }
  }

  std::shared_ptr<const TokenFile> open(int64_t file) {
    return supply_.open(corpus_, corpus_.files[file], {});
  }

  std::optional<FileMatch> by_bytes(int64_t old, int64_t file) {
    const FileProgress& before = saved_.files[old];
    if (before.bytes != corpus_.files[file].bytes) return std::nullopt;
    if (digests_[file].empty()) digests_[file] = sampled_digest(corpus_.files[file]);
    if (before.digest.empty() || before.digest != digests_[file]) return std::nullopt;
    if (before.read == before.tokens && !open_.contains(old))
      return FileMatch{file, FileMatch::kSame, before.tokens};
    const std::shared_ptr<const TokenFile> tokens = open(file);
    const bool is_same = (tokens->size() == before.tokens || before.tokens == FileProgress::kUncounted) &&
                         (before.token_digest.empty() ||
                          before.token_digest == digest_of_tokens(*tokens, before.read.value_or(0)));
    return FileMatch{file, is_same ? FileMatch::kSame : FileMatch::kRetokenized, tokens->size()};
  }

  std::optional<FileMatch> by_path(int64_t old, int64_t file) {
    const FileProgress& before = saved_.files[old];
    const std::shared_ptr<const TokenFile> tokens = open(file);
    // New examples may be packed among those that have been read.
    const bool may_be_same = !corpus_.has_examples() || tokens->size() == before.tokens;
    const bool is_same = may_be_same && !before.token_digest.empty() &&
                         before.token_digest == digest_of_tokens(*tokens, before.read.value_or(0));
    return FileMatch{file, is_same ? FileMatch::kSame : FileMatch::kEdited, tokens->size()};
  }

  // Another corpus may have the same names, and should not be tokenized whole to find that out.
  std::optional<FileMatch> by_tokens(int64_t old, int64_t file) {
    constexpr int kMostMisses = 4;
    if (misses_ >= kMostMisses) return std::nullopt;
    const std::optional<FileMatch> match = by_path(old, file);
    if (match && match->kind == FileMatch::kSame) return match;
    ++misses_;
    return std::nullopt;
  }

  const CorpusPosition& saved_;
  const Dataset& corpus_;
  TokenSupply& supply_;
  std::set<int64_t> open_;
  std::vector<std::optional<FileMatch>> matches_;
  std::vector<bool> is_taken_;
  std::vector<std::string> digests_;
  int misses_ = 0;
};

}  // namespace

std::vector<std::optional<FileMatch>> match_files(const CorpusPosition& saved, const Dataset& corpus,
                                                  TokenSupply& supply) {
  return FileMatcher(saved, corpus, supply).match();
}

}  // namespace titan
