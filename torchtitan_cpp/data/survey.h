// How much a whole corpus holds, which takes tokenizing all of it.
#pragma once

#include <cstdint>
#include <stop_token>

#include "torchtitan_cpp/data/example_file.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan {

// Returns the tokens of one pass, with the padding of examples. Of those it logs what is packed and cut, and
// refuses a length that cuts off most of the labels; `length_option` is the one to raise. Ranks that do this
// at once share out the files.
int64_t survey_corpus(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                      std::string_view length_option, int local_ranks = 1, const std::stop_token& stop = {});

}  // namespace titan
