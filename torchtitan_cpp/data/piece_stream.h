// A dataset's documents as tokens, epoch after epoch.
#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <optional>
#include <vector>

#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/document_reader.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

struct TokenPiece {
  TextPosition position;
  std::vector<int32_t> ids;  // with BOS where the piece begins a document, and EOS where it ends one
  bool ends_document = true;
};

// Reads a batch of text at a time and encodes it on several threads. Neither changes what next() returns or
// throws.
class PieceStream {
 public:
  // With a seed, each epoch takes the files in its own order. The tokenizer must outlive the stream.
  PieceStream(Dataset dataset, const Tokenizer& tokenizer, std::optional<int64_t> shuffle_seed, int threads,
              const TextPosition& start);

  // Nothing once at the end of each epoch; the call after that begins the next.
  std::optional<TokenPiece> next();

 private:
  void begin_epoch();
  std::optional<TextPiece> next_text();
  void fill();

  Dataset dataset_;
  const Tokenizer* tokenizer_;
  std::optional<int64_t> shuffle_seed_;
  int threads_;
  TextPosition next_file_;  // where the next reader starts
  std::vector<int64_t> file_order_;
  std::optional<DocumentReader> reader_;
  std::deque<std::optional<TokenPiece>> ready_;
  std::exception_ptr fault_;  // met while reading ahead; due once `ready_` is empty
};

}  // namespace titan
