#include "torchtitan_cpp/data/piece_stream.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/shuffle.h"

namespace titan {
namespace {

// Some tens of milliseconds of encoding, against which starting a thread is free.
constexpr int64_t kBytesPerThread = int64_t{1} << 19;

TokenPiece encode(const TextPiece& piece, const Tokenizer& tokenizer) {
  TokenPiece encoded{piece.position, tokenizer.encode(piece.text), piece.ends_document};
  if (piece.begins_document) encoded.ids.insert(encoded.ids.begin(), tokenizer.bos());
  if (piece.ends_document) encoded.ids.push_back(tokenizer.eos());
  return encoded;
}

std::vector<TokenPiece> encode_all(const std::vector<TextPiece>& pieces, const Tokenizer& tokenizer,
                                   int64_t threads) {
  std::vector<TokenPiece> encoded(pieces.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < pieces.size(); i = next++) encoded[i] = encode(pieces[i], tokenizer);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return encoded;
}

}  // namespace

PieceStream::PieceStream(Dataset dataset, const Tokenizer& tokenizer, std::optional<int64_t> shuffle_seed,
                         int threads, const TextPosition& start)
    : dataset_(std::move(dataset)),
      tokenizer_(&tokenizer),
      shuffle_seed_(shuffle_seed),
      threads_(threads),
      next_file_(start) {
  if (start.file < 0 || start.file >= std::ssize(dataset_.files)) {
    refuse("reading should resume in file {}, but {} has only {}; has it changed?", start.file + 1,
           dataset_.name, dataset_.files.size());
  }
  begin_epoch();
}

void PieceStream::begin_epoch() {
  if (shuffle_seed_) {
    file_order_ = permutation(std::ssize(dataset_.files), {*shuffle_seed_, next_file_.epoch});
  } else {
    file_order_.resize(dataset_.files.size());
    std::iota(file_order_.begin(), file_order_.end(), 0);
  }
}

std::optional<TextPiece> PieceStream::next_text() {
  while (true) {
    if (reader_) {
      if (std::optional<TextPiece> piece = reader_->next()) return piece;
      reader_.reset();
    }
    if (next_file_.file == std::ssize(file_order_)) break;
    reader_.emplace(dataset_.files[file_order_[next_file_.file]], *tokenizer_, next_file_);
    next_file_ = {.epoch = next_file_.epoch, .file = next_file_.file + 1};
  }
  next_file_ = {.epoch = next_file_.epoch + 1};
  begin_epoch();
  return std::nullopt;
}

void PieceStream::fill() {
  std::vector<TextPiece> pieces;
  int64_t bytes = 0;
  bool epoch_ended = false;
  try {
    while (bytes < threads_ * kBytesPerThread && !epoch_ended) {
      std::optional<TextPiece> piece = next_text();
      epoch_ended = !piece;
      if (piece) {
        bytes += std::ssize(piece->text) + int64_t{sizeof(TextPiece)};
        pieces.push_back(std::move(*piece));
      }
    }
  } catch (const Error&) {
    fault_ = std::current_exception();
  }
  const int64_t threads = std::min<int64_t>(threads_, ceil_div(bytes, kBytesPerThread));
  for (TokenPiece& piece : encode_all(pieces, *tokenizer_, threads)) ready_.emplace_back(std::move(piece));
  if (epoch_ended) ready_.emplace_back();
}

std::optional<TokenPiece> PieceStream::next() {
  if (ready_.empty() && !fault_) fill();
  if (ready_.empty()) std::rethrow_exception(fault_);
  std::optional<TokenPiece> piece = std::move(ready_.front());
  ready_.pop_front();
  return piece;
}

}  // namespace titan
