#include "torchtitan_cpp/data/choices.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "torchtitan_cpp/base/sample.h"
#include "torchtitan_cpp/data/rows.h"

namespace titan {
namespace {

constexpr std::string_view kWhiteSpace = " \t\n\r\f\v";

struct QuestionText {
  std::string context;
  std::vector<std::string> choices;
};

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

// Without WikiHow's tags, such as [header].
std::string clean_hellaswag(std::string text) {
  text.erase(text.find_last_not_of(kWhiteSpace) + 1);
  text = replaced(text.erase(0, text.find_first_not_of(kWhiteSpace)), " [title]", ". ");
  for (size_t open = text.find('['); open != std::string::npos; open = text.find('[', open)) {
    const size_t close = text.find_first_of("]\n", open);
    if (close == std::string::npos || text[close] == '\n') {
      ++open;
    } else {
      text.erase(open, close + 1 - open);
    }
  }
  return replaced(text, "  ", " ");
}

QuestionText text_of(const Row& row) {
  const bool is_hellaswag = !row.has("choices");
  QuestionText question{row.string("context")};
  for (const Row::Value& choice : row.list(is_hellaswag ? "endings" : "choices")) {
    if (choice.is_structured() || choice.is_null())
      refuse("each choice must be a string, but one is {:.40}", choice.dump());
    const std::string text = choice.is_string() ? choice.get<std::string>() : choice.dump();
    question.choices.push_back(is_hellaswag ? clean_hellaswag(text) : text);
  }
  if (!is_hellaswag) return question;
  std::string start = lower_case(row.string("ctx_b"));
  if (!start.empty()) start[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(start[0])));
  question.context =
      clean_hellaswag(fmt::format("{}: {} {}", row.string("activity_label"), row.string("ctx_a"), start));
  return question;
}

int64_t answer_of(const Row& row, int64_t choices) {
  const std::string label = row.string("label");
  int64_t answer = -1;
  const auto [end, error] = std::from_chars(label.data(), label.data() + label.size(), answer);
  if (error != std::errc() || *end != '\0' || answer < 0 || answer >= choices)
    refuse(R"("label" is "{:.40}", but must be the place of one of the {} choices, from 0)", label, choices);
  return answer;
}

// The context and the choice are encoded together, with a space between them. White space at the end of the
// context counts as the choice's.
Choice encode_choice(const std::string& context, const std::string& choice, const TextRules& rules,
                     const Tokenizer& tokenizer, int64_t sample_tokens) {
  std::vector<int32_t> tokens = {tokenizer.bos() != kNoToken ? tokenizer.bos() : tokenizer.eos()};
  std::vector<int32_t> ending = tokenizer.encode_marked(' ' + choice, rules.markers);
  if (!context.empty()) {
    tokens = encode_start(tokenizer, rules, context.substr(0, context.find_last_not_of(kWhiteSpace) + 1));
    ending = encode_start(tokenizer, rules, context + ' ' + choice);
    ending.erase(ending.begin(), ending.begin() + std::min(std::ssize(tokens), std::ssize(ending)));
  }
  if (tokens.empty() || ending.empty()) refuse("the context or the choice \"{:.40}\" gives no token", choice);
  if (std::ssize(ending) >= sample_tokens)
    refuse("a choice has {} tokens; raise training.seq_len to that", ending.size());
  for (int32_t& token : tokens) token |= kUncounted;
  tokens.insert(tokens.end(), ending.begin(), ending.end());
  tokens.erase(tokens.begin(), tokens.end() - std::min(std::ssize(tokens), sample_tokens));
  tokens.front() |= kBeginsDocument;
  const auto begins_character = [](char c) { return (static_cast<unsigned char>(c) & 0xC0U) != 0x80U; };
  return {std::move(tokens), std::ranges::count_if(choice, begins_character)};
}

}  // namespace

std::vector<Question> read_questions(const Dataset& dataset, const TokenOptions& options,
                                     const Tokenizer& tokenizer) {
  TextRules rules = options.rules;
  rules.markers = options.special_tokens ? all_markers(tokenizer) : std::vector<int32_t>();
  std::vector<Question> questions;
  for (const DataFile& file : dataset.files) {
    visit_rows(file, {options.text_field}, [&](const Row& row) {
      if (row.kind() != RecordKind::kChoices)
        refuse("this record is no multiple-choice question, as the first one is");
      const QuestionText text = text_of(row);
      Question& question =
          questions.emplace_back(Question{.answer = answer_of(row, std::ssize(text.choices))});
      for (const std::string& choice : text.choices)
        question.choices.push_back(
            encode_choice(text.context, choice, rules, tokenizer, options.layout.sample_tokens));
      return true;
    });
  }
  return questions;
}

}  // namespace titan
