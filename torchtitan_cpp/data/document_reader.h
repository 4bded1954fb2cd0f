// The documents of one file, in pieces of bounded size.
#pragma once

#include <optional>
#include <string>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/input_file.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// A whole document, or a part of a long one that can be encoded by itself.
struct TextPiece {
  TextPosition position;  // a reader that starts here returns this piece first
  std::string text;       // valid UTF-8
  bool begins_document = true;
  bool ends_document = true;
};

class DocumentReader {
 public:
  // The tokenizer says where a long text may be cut, and must outlive the reader.
  DocumentReader(const DataFile& file, const Tokenizer& tokenizer, const TextPosition& start);

  // Nothing at the end of the file. Refuses damage, naming the file and line.
  std::optional<TextPiece> next();

 private:
  std::optional<TextPiece> next_json_line();
  std::optional<TextPiece> next_plain_text();
  void consume(std::string_view bytes);

  DataFile file_;
  const Tokenizer* tokenizer_;
  InputFile input_;
  TextPosition position_;
  bool finished_ = false;
};

}  // namespace titan
