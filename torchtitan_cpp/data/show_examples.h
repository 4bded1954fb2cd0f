// Examples as people check them: what `titan tokenize` prints of fine-tuning data.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "torchtitan_cpp/data/token_cache.h"

namespace titan {

// Calls `visit` with each example's tokens, whole and in file order, until it returns false. Of documents, it
// visits the first sample alone.
void visit_examples(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                    const std::function<bool(std::span<const int32_t>)>& visit);

// The text, with the runs of tokens that count in brackets, and a note where `sample_tokens` cuts it.
std::string marked_text(std::span<const int32_t> example, const Tokenizer& tokenizer, int64_t sample_tokens);

// A JSON array of the ids, or an object of input_ids and labels.
std::string example_json(std::span<const int32_t> example, bool with_labels);

}  // namespace titan
