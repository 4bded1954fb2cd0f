// One file of text to token ids, on several threads and in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <string>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/data_file.h"
#include "torchtitan_cpp/data/example_encoder.h"
#include "torchtitan_cpp/data/token_file.h"
#include "torchtitan_cpp/data/token_options.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// Thrown by long work that was asked to stop.
class Cancelled : public Error {
 public:
  Cancelled() : Error("reading the data was cancelled") {}
};

// The next ids, and how much of the file they complete, from 0 to 1. Called on one thread at a time.
using IdSink = std::function<void(std::span<const int32_t> ids, double fraction)>;

struct EncodeWork {
  int threads = 1;
  std::stop_token stop;
  std::string scratch;                 // an empty folder, for an archive's members
  bool separates = false;              // puts kNoToken after each document
  ExampleEncoder* examples = nullptr;  // for a file of those
};

// Gives `sink` each document as BOS, its ids and EOS, or each example, in order. Refuses the first damage,
// naming the file and line. The number of threads changes neither.
TextCounts encode_file(const DataFile& file, const TokenOptions& options, const Tokenizer& tokenizer,
                       const EncodeWork& work, const IdSink& sink);

// The cores that this process may run on.
int usable_cores();

}  // namespace titan
