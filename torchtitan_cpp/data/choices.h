// Multiple-choice questions, encoded as lm-evaluation-harness does.
#pragma once

#include <cstdint>
#include <vector>

#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/token_options.h"

namespace titan {

struct Choice {
  std::vector<int32_t> tokens;  // an example: the context, which does not count, and then the choice
  int64_t characters = 0;       // of the choice
};

struct Question {
  std::vector<Choice> choices;
  int64_t answer = 0;
};

// A context loses its start where the two would not fit in a sample. Refusals name the file and line.
std::vector<Question> read_questions(const Dataset& dataset, const TokenOptions& options,
                                     const Tokenizer& tokenizer);

}  // namespace titan
