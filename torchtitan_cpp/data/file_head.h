// The first tokens of a large text file, which each rank makes for itself while the cache's entry is built.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "torchtitan_cpp/data/encode_file.h"

namespace titan {

// Tokenizes only as far as it is asked to. Any thread may read the tokens that reach() has confirmed.
class FileHead final : public TokenFile {
 public:
  static constexpr int64_t kMostTokens = int64_t{1} << 23;

  // Whether the file is text, and large enough to be worth it.
  static bool suits(const DataFile& file);

  // The tokenizer must outlive it.
  FileHead(DataFile file, TokenOptions options, const Tokenizer& tokenizer);

  // Waits for the first `count` tokens. False beyond kMostTokens, if the file ends or is damaged before them,
  // or on a stop: the whole file then says which.
  bool reach(int64_t count, const std::stop_token& stop);

  void read(int64_t first, std::span<int32_t> out) const override;

 private:
  void tokenize(const Tokenizer& tokenizer, const std::stop_token& stop);

  DataFile source_;
  TokenOptions options_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<int32_t> made_;
  int64_t wanted_ = 0;
  bool has_ended_ = false;
  std::jthread thread_;  // last, so that it stops before the rest is destroyed
};

}  // namespace titan
