// One rank's part in getting the job's files tokenized.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <thread>

#include "torchtitan_cpp/data/file_head.h"
#include "torchtitan_cpp/data/token_cache.h"

namespace titan {

// The file that a rank needs now is tokenized by whichever rank asks first, on all the cores that it has. The
// others meanwhile each claim one of the files that follow, on their share of the cores.
class TokenSupply {
 public:
  // Datasets given to the methods must outlive the supply, like the tokenizer.
  TokenSupply(TokenOptions options, const Tokenizer& tokenizer, int local_ranks);

  // Only one thread may call these. A file of examples is opened as PackedExamples.
  void expect(const Dataset& dataset, const DataFile& file);
  std::shared_ptr<const TokenFile> open(const Dataset& dataset, const DataFile& file,
                                        const std::stop_token& stop);

  // For a file that is expected. Null if there is little to wait for; else the rest is tokenized meanwhile.
  std::shared_ptr<FileHead> open_head(const DataFile& file);

  bool has_text(const TokenFile& tokens) const { return tokens.has_text(cache_.options().rules.adds_bos); }

  // How many of the files after the current one to expect.
  int64_t files_ahead(const Dataset& dataset) const;

 private:
  void allow_work_ahead(bool allowed);
  void work_ahead(const std::stop_token& stop);

  TokenCache cache_;
  int local_ranks_;
  // Small files stay, so that each pass over a small corpus does not look them up again.
  std::map<const DataFile*, std::shared_ptr<const TokenFile>> kept_;
  int64_t tokens_kept_ = 0;
  std::set<const DataFile*> has_logged_nulls_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::pair<const Dataset*, const DataFile*>> expected_;
  std::set<const DataFile*> is_expected_;  // until it is opened
  bool may_work_ahead_ = false;
  std::jthread thread_;  // last, so that it stops before the rest is destroyed
};

}  // namespace titan
