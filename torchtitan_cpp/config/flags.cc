#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/config/settings.h"
#include "torchtitan_cpp/config/spellings.h"

namespace titan::options {
namespace {

bool is_flag(const std::string& arg) { return arg.starts_with("--"); }

// Text that is not of the type stays a string, for checked() to refuse.
Value parse(const std::string& text, const Spelling& spelling) {
  const bool says_none = spelling.type != Type::kString && absl::EqualsIgnoreCase(text, "none");
  if (spelling.may_be_unset && (text.empty() || says_none)) return Unset{};
  if (bool flag = false; spelling.type == Type::kBool && absl::SimpleAtob(text, &flag)) return flag;
  if (double number = 0; spelling.type == Type::kNumber && absl::SimpleAtod(text, &number)) return number;
  if (int64_t integer = 0;
      spelling.type == Type::kInteger && absl::SimpleAtoi(absl::StrReplaceAll(text, {{"_", ""}}), &integer)) {
    return integer;
  }
  if (spelling.type != Type::kLists) return text;
  Lists lists;
  for (const std::string& list : split(text, ';')) lists.push_back(split(list, ','));
  return lists;
}

Value value_of(const List& words, const Spelling& spelling) {
  if (words.empty()) {
    if (spelling.type == Type::kBool || spelling.may_be_bare) return parse("true", spelling);
    refuse("needs a value: {}", describe(spelling.type));
  }
  if (words.size() > 1 && spelling.type != Type::kList && spelling.type != Type::kLists) {
    refuse(R"(takes one value, but "{}" follows "{}"; a flag begins with --)", words[1], words[0]);
  }
  return parse(absl::StrJoin(words, spelling.type == Type::kLists ? ";" : ","), spelling);
}

// `words` are the text after '=', if any, and the arguments up to the next flag.
void read_flag(const std::string& flag, const List& words, Settings& settings) {
  std::string key = flag.substr(2);
  std::ranges::replace(key, '-', '_');
  const std::string negated = absl::StrReplaceAll(key, {{".no_", "."}});
  if (const Spelling* spelling = find_spelling(key)) {
    settings.known.push_back({key, flag, value_of(words, *spelling)});
  } else if (const Spelling* opposite = find_spelling(negated)) {
    if (opposite->type != Type::kBool) refuse("is not an option: {} is not a boolean", negated);
    if (!words.empty()) refuse("takes no value");
    settings.known.push_back({negated, flag, false});
  } else {
    settings.unknown.push_back({key, flag});
  }
}

}  // namespace

Settings read_flags(std::span<const std::string> args, List& faults) {
  auto next = std::ranges::find_if(args, is_flag);
  if (next != args.begin()) {
    faults.push_back(fmt::format("\"{}\" is not a flag; write --section.key=value, or --job.config_file=FILE",
                                 args.front()));
  }
  Settings settings;
  while (next != args.end()) {
    const std::string& arg = *next++;
    const size_t equals = arg.find('=');
    const std::string flag = arg.substr(0, equals);
    List words;
    if (equals != std::string::npos) words.push_back(arg.substr(equals + 1));
    while (next != args.end() && !is_flag(*next)) words.push_back(*next++);
    try {
      read_flag(flag, words, settings);
    } catch (const Refusal& refusal) {
      faults.push_back(fmt::format("{} {}", flag, refusal.what()));
    }
  }
  return settings;
}

}  // namespace titan::options
