#include "torchtitan_cpp/config/option.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/overloaded.h"
#include "torchtitan_cpp/base/paths.h"

namespace titan::options {
namespace {

template <typename T>
struct Held {
  using Inner = T;
};
template <typename T>
struct Held<std::optional<T>> {
  using Inner = T;
};

// Type lists Value's alternatives in their order, after Unset.
Type type_of(const Value& value) { return static_cast<Type>(value.index() - 1); }

[[noreturn]] void refuse_value(std::string_view expected, const Value& value) {
  refuse("must be {}, not {}", expected, format_value(value));
}

std::string canonical_choice(const std::string& text, const Rule& rule) {
  for (const std::string& choice : split(rule.choices, ' ')) {
    const List spellings = split(choice, '=');
    for (const std::string& spelling : spellings) {
      if (choice_key(spelling) == choice_key(text)) return spellings.front();
    }
  }
  int64_t number = 0;
  if (rule.holds != nullptr && absl::SimpleAtoi(text, &number) && rule.holds(static_cast<double>(number))) {
    return std::to_string(number);
  }
  refuse_value(describe(rule), text);
}

// The few conversions that lose nothing and that real files rely on.
Value converted(Value value, Type type, const Rule& rule) {
  if (const auto* integer = std::get_if<int64_t>(&value); integer != nullptr && type == Type::kNumber) {
    return static_cast<double>(*integer);
  }
  if (std::holds_alternative<int64_t>(value) && type == Type::kString && !rule.choices.empty()) {
    return format_value(value);
  }
  if (const auto* text = std::get_if<std::string>(&value); text != nullptr && type == Type::kList) {
    return split(*text, ',');
  }
  if (type == Type::kLists && value == Value(List{})) return Lists{};
  return value;
}

std::string quote(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += c;
    }
  }
  return quoted + '"';
}

std::string format_number(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string format_list(const List& items) {
  List quoted;
  for (const std::string& item : items) quoted.push_back(quote(item));
  return "[" + absl::StrJoin(quoted, ", ") + "]";
}

std::string format_lists(const Lists& lists) {
  List formatted;
  for (const List& list : lists) formatted.push_back(format_list(list));
  return "[" + absl::StrJoin(formatted, ", ") + "]";
}

}  // namespace

Type Option::type() const {
  return std::visit([]<typename T>(T*) { return type_of(typename Held<T>::Inner{}); }, field);
}

bool Option::is_optional() const {
  return std::visit([]<typename T>(T*) { return !std::is_same_v<T, typename Held<T>::Inner>; }, field);
}

Value Option::get() const {
  return std::visit(
      Overloaded{[]<typename T>(std::optional<T>* member) { return *member ? Value(**member) : Value(); },
                 []<typename T>(T* member) { return Value(*member); }},
      field);
}

void Option::set(const Value& value) const {
  std::visit(
      [&]<typename T>(T* member) {
        *member = std::holds_alternative<Unset>(value) ? T{} : T(std::get<typename Held<T>::Inner>(value));
      },
      field);
}

const std::vector<Option>& default_options() {
  static JobConfig defaults;
  static const std::vector<Option> table = options_of(defaults);
  return table;
}

const Option& find_option(const std::vector<Option>& table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Option::name);
  check(found != table.end(), "the table of options lacks {}", name);
  return *found;
}

Value checked(Value value, Type type, const Rule& rule) {
  if (std::holds_alternative<Unset>(value)) return value;
  value = converted(std::move(value), type, rule);
  if (type_of(value) != type) refuse_value(describe(type), value);

  if (auto* text = std::get_if<std::string>(&value)) {
    if (!rule.choices.empty()) *text = canonical_choice(*text, rule);
    if (rule.is_path) *text = expand_home(*text);
  } else if (auto* list = std::get_if<List>(&value)) {
    if (rule.choices.empty()) return value;
    for (std::string& item : *list) item = canonical_choice(item, rule);
  } else if (rule.holds != nullptr) {
    const auto* integer = std::get_if<int64_t>(&value);
    const double number = integer != nullptr ? static_cast<double>(*integer) : std::get<double>(value);
    if (!rule.holds(number)) refuse_value(describe(rule), value);
  }
  return value;
}

std::string choice_key(std::string_view choice) {
  std::string key = absl::AsciiStrToLower(std::string(choice));
  std::erase_if(key, [](char c) { return c == '_' || c == '-'; });
  return key;
}

std::string_view describe(Type type) {
  constexpr std::array kNames = {"true or false", "an integer",        "a number",
                                 "a string",      "a list of strings", "a list of lists of strings"};
  return kNames.at(static_cast<size_t>(type));
}

std::string describe(const Rule& rule) {
  if (rule.choices.empty()) return std::string(rule.range);
  List choices;
  for (const std::string& choice : split(rule.choices, ' ')) choices.push_back(split(choice, '=').front());
  if (!rule.range.empty()) choices.emplace_back(rule.range);
  const std::string last = choices.back();
  choices.pop_back();
  return choices.empty() ? last : absl::StrJoin(choices, ", ") + " or " + last;
}

std::string format_value(const Value& value) {
  return std::visit(Overloaded{[](Unset) { return std::string("unset"); },
                               [](bool flag) { return std::string(flag ? "true" : "false"); },
                               [](int64_t integer) { return std::to_string(integer); },
                               [](double number) { return format_number(number); },
                               [](const std::string& text) { return quote(text); },
                               [](const List& list) { return format_list(list); },
                               [](const Lists& lists) { return format_lists(lists); }},
                    value);
}

List split(std::string_view text, char separator) {
  List parts = absl::StrSplit(std::string(text), separator, absl::SkipWhitespace());
  for (std::string& part : parts) absl::StripAsciiWhitespace(&part);
  return parts;
}

}  // namespace titan::options
