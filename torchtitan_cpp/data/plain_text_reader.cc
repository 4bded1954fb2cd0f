#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/text_reader.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {
namespace {

class PlainTextReader final : public TextReader {
 public:
  PlainTextReader(const std::string& path, const Tokenizer& tokenizer, std::string separator)
      : TextReader(path), tokenizer_(&tokenizer), separator_(std::move(separator)) {}

 private:
  std::optional<Record> next_record() override {
    if (finished_) return std::nullopt;
    if (find_separator() == kNowhere) {
      text_.erase(0, std::exchange(begin_, 0));
      while (text_.size() < Tokenizer::kCutWindow && read_block()) {
      }
    }
    if (const size_t end = find_separator(); end != kNowhere) {
      has_separated_ = true;
      return take({end, end + separator_.size()}, true);
    }
    finished_ = text_.size() < Tokenizer::kCutWindow;
    if (!finished_)
      return take(tokenizer_->find_cut(std::string_view(text_).substr(0, Tokenizer::kCutWindow)), false);
    // A line end after the last separator is no document.
    if (has_separated_ && !begun_ && text_.find_first_not_of(" \t\n") == kNowhere) return std::nullopt;
    return take({text_.size(), text_.size()}, true);
  }

  size_t find_separator() const { return separator_.empty() ? kNowhere : text_.find(separator_, begin_); }

  Record take(Tokenizer::Cut cut, bool ends_document) {
    const size_t begin = std::exchange(begin_, cut.resume);
    return {text_.substr(begin, cut.end - begin), line(), !std::exchange(begun_, !ends_document),
            ends_document};
  }

  // Appends to `text_`, with LF for CRLF and for CR, as Python reads text; false at the end of the file.
  bool read_block() {
    std::string_view block = peek(kScanBytes);
    if (block.size() == kScanBytes) {  // so that no character and no CRLF is cut
      size_t end = block.size() - 1;
      for (int i = 0; i < 3 && is_continuation_byte(block[end]); ++i) --end;
      block = block.substr(0, block.substr(end - 1, 2) == "\r\n" ? end - 1 : end);
    }
    if (!is_valid_utf8(block)) refuse_first_bad_line(block);
    consume(block);
    const bool has_more = !block.empty();
    for (size_t at = block.find('\r'); at != kNowhere; at = block.find('\r')) {
      text_ += block.substr(0, at);
      block.remove_prefix(at + 1);
      if (!block.starts_with('\n')) text_ += '\n';
    }
    text_ += block;
    return has_more;
  }

  [[noreturn]] void refuse_first_bad_line(std::string_view block) {
    for (size_t end = block.find('\n'); end != kNowhere && is_valid_utf8(block.substr(0, end));
         end = block.find('\n')) {
      consume(block.substr(0, end + 1));
      block.remove_prefix(end + 1);
    }
    refuse("this line is not UTF-8; convert the file with iconv");
  }

  const Tokenizer* tokenizer_;
  std::string separator_;
  std::string text_;
  size_t begin_ = 0;  // of the text that is not yet taken
  bool begun_ = false;
  bool has_separated_ = false;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> open_plain_text(const std::string& path, const Tokenizer& tokenizer,
                                              std::string separator) {
  return std::make_unique<PlainTextReader>(path, tokenizer, std::move(separator));
}

}  // namespace titan
