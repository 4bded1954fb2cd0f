#include "torchtitan_cpp/data/token_supply.h"

#include <algorithm>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/data/encode_file.h"
#include "torchtitan_cpp/data/example_file.h"
#include "torchtitan_cpp/data/progress_bar.h"

namespace titan {
namespace {

constexpr int kMostThreadsPerFile = 16;  // one thread at a time reads, so more would wait
constexpr int64_t kMostTokensKept = int64_t{1} << 23;

// A rank that is bound to a NUMA node already sees only that node's cores, so those are not divided again.
int cores_per_rank(int local_ranks) {
  return std::min(usable_cores(), static_cast<int>(std::thread::hardware_concurrency()) / local_ranks);
}

}  // namespace

TokenSupply::TokenSupply(TokenOptions options, const Tokenizer& tokenizer, int local_ranks)
    : cache_(std::move(options), tokenizer),
      local_ranks_(local_ranks),
      thread_([this](const std::stop_token& stop) { work_ahead(stop); }) {}

// Few enough that a short job neither downloads nor tokenizes much that it will not use.
int64_t TokenSupply::files_ahead(const Dataset& dataset) const {
  return dataset.files.front().fetch ? 2 : std::clamp(local_ranks_, 2, 8);
}

void TokenSupply::expect(const Dataset& dataset, const DataFile& file) {
  const std::scoped_lock lock(mutex_);
  if (kept_.contains(&file) || !is_expected_.insert(&file).second) return;
  expected_.emplace_back(&dataset, &file);
  changed_.notify_all();
}

void TokenSupply::allow_work_ahead(bool allowed) {
  const std::scoped_lock lock(mutex_);
  may_work_ahead_ = allowed;
  changed_.notify_all();
}

std::shared_ptr<const TokenFile> TokenSupply::open(const Dataset& dataset, const DataFile& file,
                                                   const std::stop_token& stop) {
  if (const auto kept = kept_.find(&file); kept != kept_.end()) return kept->second;
  {
    const std::scoped_lock lock(mutex_);
    may_work_ahead_ = false;
    is_expected_.erase(&file);
    std::erase(expected_, std::pair(&dataset, &file));
  }
  ProgressBar bar("Tokenizing " + file.path.substr(file.path.rfind('/') + 1));
  const TokenCache::Work work{std::min(usable_cores(), kMostThreadsPerFile), stop,
                              [&](double fraction) { bar.show(fraction); }};
  std::shared_ptr<const TokenFile> tokens = cache_.try_open(dataset, file, work);
  allow_work_ahead(true);
  if (!tokens) tokens = cache_.open(dataset, file, work);
  if (file.has_examples) tokens = std::make_shared<PackedExamples>(tokens, cache_.options().layout);
  if (const std::optional<TextCounts>& text = tokens->text();
      text && text->nulls > 0 && has_logged_nulls_.insert(&file).second)
    log_info("{}: skipped {} null texts", file.path, text->nulls);

  constexpr int64_t kOverheadInTokens = 64;
  if (tokens->is_in_memory() && tokens_kept_ < kMostTokensKept) {
    tokens_kept_ += tokens->size() + kOverheadInTokens;
    kept_[&file] = tokens;
  }
  return tokens;
}

std::shared_ptr<FileHead> TokenSupply::open_head(const DataFile& file) {
  if (!FileHead::suits(file) || cache_.find_by_stamp(file)) return nullptr;
  log_info("Starting on {} while the rest of it is tokenized", file.path);
  allow_work_ahead(true);
  return std::make_shared<FileHead>(file, cache_.options(), cache_.tokenizer());
}

void TokenSupply::work_ahead(const std::stop_token& stop) {
  const TokenCache::Work work{std::clamp(cores_per_rank(local_ranks_), 1, kMostThreadsPerFile), stop};
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return may_work_ahead_ && !expected_.empty(); }) &&
         !stop.stop_requested()) {
    const auto [dataset, file] = expected_.front();
    expected_.pop_front();
    lock.unlock();
    try {
      if (TokenCache::keeps(*dataset, *file)) cache_.try_open(*dataset, *file, work);
    } catch (const std::exception& cause) {
      // The file is tried again when it is needed, so there is time to mend it.
      if (!stop.stop_requested()) log_warning("a file that is soon needed cannot be read: {}", cause.what());
    }
    lock.lock();
  }
}

}  // namespace titan
