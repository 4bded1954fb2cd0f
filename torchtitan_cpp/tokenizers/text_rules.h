// How a run turns documents into ids, beyond what its tokenizer does to a text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/base/document_marks.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// The defaults are the rules of version 1 of the checkpoint format, which did not record them.
struct TextRules {
  bool adds_bos = true;
  bool bos_begins_document = false;  // even where no EOS comes before it
  bool eos_ends_plain_text = false;  // its text separates the documents of a plain text file
  std::vector<int32_t> markers;      // the special tokens whose text becomes that token, sorted

  bool operator==(const TextRules&) const = default;
};

// The ids of a text that begins a document. One that spells its BOS gets no second.
std::vector<int32_t> encode_start(const Tokenizer& tokenizer, const TextRules& rules, std::string_view text);

DocumentMarks document_marks(const Tokenizer& tokenizer, const TextRules& rules);

// The special tokens that a chat template can write, sorted.
std::vector<int32_t> markers_of_template(const Tokenizer& tokenizer, std::string_view chat_template);

std::vector<int32_t> all_markers(const Tokenizer& tokenizer);

}  // namespace titan
