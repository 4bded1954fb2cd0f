// Every kind of data file as tokens. Text is tokenized once, into a folder that ranks and runs share
// (docs/data.md).
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/encode_file.h"
#include "torchtitan_cpp/data/token_file.h"
#include "torchtitan_cpp/data/token_options.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// Safe to use from several threads, processes and hosts at once.
class TokenCache {
 public:
  // Touches no file. The tokenizer must outlive the cache.
  TokenCache(TokenOptions options, const Tokenizer& tokenizer);

  struct Work {
    int threads = 1;
    std::stop_token stop;  // ends the work with Cancelled
    // From 0 to 1, while the file is being tokenized, here or elsewhere.
    std::function<void(double)> progress = [](double) {};
  };

  // The tokens of one of `dataset`'s files, which is fetched and tokenized if need be. Null if another thread
  // or process is doing that. Examples come as example_file.h says, not yet packed.
  std::shared_ptr<const TokenFile> try_open(const Dataset& dataset, const DataFile& file,
                                            const Work& work) const;

  // Waits for the other, and takes over if it dies.
  std::shared_ptr<const TokenFile> open(const Dataset& dataset, const DataFile& file, const Work& work) const;

  // Null unless the file is known to be cached without reading it.
  std::shared_ptr<const TokenFile> find_by_stamp(const DataFile& file) const;

  // Tokenizes a file of text afresh, with kNoToken after each document. An entry cannot tell where one ends
  // if EOS or BOS is a marker.
  void list_documents(const DataFile& file, int threads, const IdSink& sink) const;

  // Not token files, nor the small files of a corpus that has many: those take longer to look up than to
  // tokenize.
  static bool keeps(const Dataset& dataset, const DataFile& file);

  std::string folder() const;
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const TokenOptions& options() const { return options_; }

 private:
  std::string key_of(const DataFile& file, const std::string& identity) const;
  std::shared_ptr<const TokenFile> find_entry(const DataFile& file, const std::string& content) const;
  std::shared_ptr<const TokenFile> find_or_build(const DataFile& file, const Work& work) const;
  void build_entry(const DataFile& file, const std::string& content, const std::string& stamp,
                   const Work& work) const;

  TokenOptions options_;
  const Tokenizer* tokenizer_;
  mutable ExampleEncoder examples_;
};

}  // namespace titan
