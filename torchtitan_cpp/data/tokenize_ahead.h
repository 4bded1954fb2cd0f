// What `titan tokenize` does.
#pragma once

#include <cstdint>
#include <cstdio>
#include <vector>

#include "torchtitan_cpp/data/token_cache.h"

namespace titan {

struct DatasetTotals {
  int64_t documents = 0;
  int64_t tokens = 0;  // BOS and EOS included
  int64_t nulls = 0;   // records that were skipped
};

// Puts every file of text into the cache, on all cores, and checks every id of the token files. Processes
// that do this at once share out the files. Refuses a dataset without text.
DatasetTotals tokenize_ahead(const Dataset& dataset, const TokenOptions& options, const Tokenizer& tokenizer);

// Also writes each document, in file order, as one line: a JSON array of ids, BOS and EOS included.
DatasetTotals print_documents(const Dataset& dataset, const TokenOptions& options, const Tokenizer& tokenizer,
                              std::FILE* out);

}  // namespace titan
