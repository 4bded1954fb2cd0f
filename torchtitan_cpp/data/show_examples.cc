#include "torchtitan_cpp/data/show_examples.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/sample.h"
#include "torchtitan_cpp/data/example_file.h"

namespace titan {
namespace {

// No text of the data may steer the terminal.
std::string without_controls(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_control = (byte < ' ' && c != '\n' && c != '\t') || byte == 0x7F;
    safe += is_control ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return safe;
}

// A token's text can depend on those before it, so each is decoded with all since the last special one.
class Speller {
 public:
  explicit Speller(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // The text that these ids add.
  std::string add(std::span<const int32_t> tokens) {
    std::string text;
    for (const int32_t token : tokens) {
      const auto special = tokenizer_.special_tokens().find(id_of(token));
      if (special == tokenizer_.special_tokens().end()) {
        run_.push_back(id_of(token));
        continue;
      }
      text += take_new_text() + special->second;
      run_.clear();
      spelled_ = 0;
    }
    return without_controls(text + take_new_text());
  }

 private:
  std::string take_new_text() {
    const std::string text = tokenizer_.decode(run_);
    return text.substr(std::min(std::exchange(spelled_, text.size()), text.size()));
  }

  const Tokenizer& tokenizer_;
  std::vector<int32_t> run_;
  size_t spelled_ = 0;
};

}  // namespace

void visit_examples(const Dataset& corpus, const TokenOptions& options, const Tokenizer& tokenizer,
                    const std::function<bool(std::span<const int32_t>)>& visit) {
  const TokenCache cache(options, tokenizer);
  std::vector<int32_t> tokens;
  for (const DataFile& file : corpus.files) {
    const std::shared_ptr<const TokenFile> entry = cache.open(corpus, file, {usable_cores()});
    if (!corpus.has_examples()) {
      tokens.resize(std::min(entry->size(), options.layout.sample_tokens));
      if (tokens.empty()) continue;
      entry->read(0, tokens);
      tokens.front() |= kUncounted;
      visit(tokens);
      return;
    }
    int64_t offset = 0;
    for (const ExampleSize& size : read_example_index(*entry)) {
      tokens.resize(size.tokens);
      entry->read(std::exchange(offset, offset + size.tokens), tokens);
      if (!visit(tokens)) return;
    }
  }
}

std::string marked_text(std::span<const int32_t> example, const Tokenizer& tokenizer, int64_t sample_tokens) {
  const int64_t cut = std::max<int64_t>(0, std::ssize(example) - sample_tokens);
  Speller speller(tokenizer);
  std::string text;
  for (std::span<const int32_t> rest = example.first(example.size() - cut); !rest.empty();) {
    const bool counts = is_counted(rest.front());
    const auto end = std::ranges::find(rest, !counts, is_counted);
    text += fmt::format("{}{}{}", counts ? "⟦" : "", speller.add({rest.begin(), end}), counts ? "⟧" : "");
    rest = {end, rest.end()};
  }
  return cut == 0 ? text : fmt::format("{}\n(training.seq_len cuts off {} more tokens)", text, cut);
}

std::string example_json(std::span<const int32_t> example, bool with_labels) {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
  for (const int32_t token : example) {
    ids.push_back(id_of(token));
    labels.push_back(is_counted(token) ? id_of(token) : -100);
  }
  return format_json(with_labels ? Json{{"input_ids", ids}, {"labels", labels}} : Json(ids), -1);
}

}  // namespace titan
