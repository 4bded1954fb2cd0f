// Each step's tokens for one rank, in an order that no layout changes (docs/data.md).
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

struct Sharding {
  int64_t dp_rank = 0;
  int64_t dp_size = 1;
  int64_t global_batch = 1;  // samples per step; a multiple of dp_size
};

// Reads ahead on a thread of its own. The tokenizer must outlive it.
class DataLoader {
 public:
  // Refuses data that is missing, empty, or damaged within its first megabytes.
  DataLoader(const JobConfig& config, const Tokenizer& tokenizer, Sharding sharding,
             int64_t samples_consumed = 0);
  // Continues from another loader's position(), without tokenizing what came before.
  DataLoader(const JobConfig& config, const Tokenizer& tokenizer, Sharding sharding,
             const DataPosition& position);
  ~DataLoader();
  DataLoader(const DataLoader&) = delete;
  DataLoader& operator=(const DataLoader&) = delete;

  // This rank's global_batch / dp_size samples, each of seq_len + 1 tokens. Damage further on in the data is
  // refused here, on every rank, by the first step that needs it.
  std::vector<int32_t> next_step();

  // Just after the last step returned.
  const DataPosition& position() const { return position_; }

  // "corpus/*.jsonl (12 files, 1.50GiB)"
  const std::string& description() const { return description_; }

 private:
  class Prefetcher;

  std::string description_;
  DataPosition position_;
  std::unique_ptr<Prefetcher> prefetcher_;
};

struct DatasetTotals {
  int64_t documents = 0;
  int64_t tokens = 0;  // BOS and EOS included
};

// Tokenizes the dataset once, in file order. Unless `print_to` is null, writes each document there as one
// line: a JSON array of ids, BOS and EOS included.
DatasetTotals tokenize_dataset(const JobConfig& config, const Tokenizer& tokenizer, std::FILE* print_to);

}  // namespace titan
