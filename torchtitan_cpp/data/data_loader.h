// Each step's tokens for one rank, in an order that no layout changes (docs/data.md).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/corpus_pass.h"
#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/token_cache.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

struct Sharding {
  int64_t dp_rank = 0;
  int64_t dp_size = 1;
  int64_t global_batch = 1;  // samples per step; a multiple of dp_size
};

struct LoaderOptions {
  std::vector<Dataset> corpora;  // several are mixed by their weights
  TokenOptions tokens;
  int64_t seq_len = 0;
  Sharding sharding;
  std::optional<int64_t> shuffle_seed;
  int64_t max_documents = 0;  // a sample with more counts as damage; 0 allows any number
  bool logs_new_passes = true;
  bool takes_digests = true;        // which position() needs to be worth saving
  int local_ranks = 1;              // the processes that share this host's cores
  int64_t last_sample = INT64_MAX;  // after so many in the whole run, there is only padding
  bool starts_early = false;        // see CorpusStream::start_early()
};

// What a step's samples are.
struct StepContent {
  std::vector<SampleCounts> by_corpus;  // of the global batch
  std::vector<int32_t> corpora;         // of each of this rank's samples
  int64_t own_labels = 0;

  SampleCounts total() const;
};

// Tokenizes and reads ahead on threads of its own. It never talks to other ranks: they meet only in the token
// cache.
class DataLoader {
 public:
  // Returns at once, and seeks to `start` in the background. The tokenizer must outlive the loader.
  DataLoader(LoaderOptions options, const Tokenizer& tokenizer, DataPosition start = {});
  ~DataLoader();
  DataLoader(const DataLoader&) = delete;
  DataLoader& operator=(const DataLoader&) = delete;

  enum class State : uint8_t { kReady, kBusy, kFailed };

  // Waits at most `seconds` for the next step. Tokenizing a file can take longer than any collective may, and
  // one rank alone may meet damage, so a job calls await_data() (train/await_data.h) before next_step().
  State wait(double seconds);

  // This rank's global_batch / dp_size samples, as in base/sample.h. Waits while the state is kBusy,
  // and throws the cause of kFailed. The data never ends: it starts again.
  std::vector<int32_t> next_step();

  // Of the last step returned.
  const StepContent& content() const { return content_; }

  // Just after the last step returned. Takes time in proportion to the number of files.
  DataPosition position() const;

  // The same on all ranks that read the same files, and quick.
  std::string place() const;

  // How many of the last step's global_batch samples lie wholly in the first pass over the data. For one
  // corpus without shuffling they are its first, and fewer than global_batch means that the pass has ended.
  int64_t samples_in_first_pass() const { return samples_in_first_pass_; }

  // Goes back to the very beginning.
  void restart();

  const std::vector<Dataset>& corpora() const { return options_.corpora; }
  const std::string& description() const { return description_; }

 private:
  class Prefetcher;

  LoaderOptions options_;
  const Tokenizer* tokenizer_;
  std::string description_;
  DataPosition start_;
  int64_t samples_consumed_ = 0;
  std::vector<CorpusMark> marks_;  // empty until a step has been returned
  std::vector<int64_t> epochs_;    // by corpus, as last logged
  int64_t samples_in_first_pass_ = 0;
  StepContent content_;
  std::unique_ptr<Prefetcher> prefetcher_;
};

}  // namespace titan
