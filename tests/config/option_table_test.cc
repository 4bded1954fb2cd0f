// Properties of every row of the table.
#include <algorithm>
#include <cstdlib>
#include <random>

#include "tests/config/load.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/overloaded.h"
#include "torchtitan_cpp/config/option.h"

namespace titan::options {
namespace {

using testing::load;

std::string random_word(const Rule& rule, std::mt19937& random) {
  if (rule.choices.empty()) return "word" + std::to_string(random() % 1000);
  const List choices = split(rule.choices, ' ');
  return split(choices[random() % choices.size()], '=').front();
}

Value random_value(const Option& option, std::mt19937& random) {
  const auto word = [&] { return random_word(option.rule, random); };
  switch (option.type()) {
    case Type::kBool:
      return random() % 2 == 0;
    case Type::kInteger:
      return static_cast<int64_t>(1 + random() % 100000);
    case Type::kNumber: {
      const double fraction = std::uniform_real_distribution(1e-9, 1.0)(random);
      return option.rule.holds == nullptr || option.rule.holds(fraction) ? fraction : 1 / fraction;
    }
    case Type::kString:
      return option.rule.choices.empty() ? word() + " \"\\\té=#" : word();
    case Type::kList:
      return random() % 3 == 0 ? List{} : List{word(), word()};
    case Type::kLists:
      return Lists{{word(), word()}, {word()}};
  }
  return Unset{};
}

std::string joined(const List& items, char separator) {
  std::string text;
  for (const std::string& item : items) text += item + separator;
  return text;
}

std::string flag_text(const Value& value) {
  return std::visit(
      Overloaded{
          [](const std::string& text) { return text; }, [](const List& list) { return joined(list, ','); },
          [](const Lists& lists) { return joined({joined(lists[0], ','), joined(lists[1], ',')}, ';'); },
          [](const auto& other) { return format_value(other); }},
      value);
}

std::string line(std::string_view key, const Value& value) {
  return fmt::format("{} = {}\n", key, format_value(value));
}

Value value_in(JobConfig config, std::string_view name) {
  return find_option(options_of(config), name).get();
}

std::vector<Option> file_options() {
  std::vector<Option> options = default_options();
  std::erase_if(options, [](const Option& option) { return option.name == "job.config_file"; });
  return options;
}

// checkpoint.initial_load_in_hf is refused without some folder.
constexpr const char* kWithFolder = "--checkpoint.initial_load_path=weights";

List base_flags(const Option& option) {
  return option.name == "checkpoint.initial_load_in_hf" ? List{kWithFolder} : List{};
}

TEST(OptionTable, EveryOptionIsSetByAFileAndOverriddenByAFlagBothWays) {
  std::mt19937 random(1);
  for (const Option& option : file_options()) {
    SCOPED_TRACE(option.name);
    Value first = random_value(option, random);
    Value second = first;
    for (int tries = 0; tries < 50 && second == first; ++tries) second = random_value(option, random);

    for (const bool with_equals : {true, false}) {
      List flags = base_flags(option);
      EXPECT_EQ(value_in(load(line(option.name, first), flags), option.name), first);
      flags.push_back(fmt::format("--{}", option.name));
      if (with_equals) {
        flags.back() += "=" + flag_text(second);
      } else {
        flags.push_back(flag_text(second));
      }
      EXPECT_EQ(value_in(load(line(option.name, first), flags), option.name), second);
      std::swap(first, second);
    }
  }
}

TEST(OptionTable, EveryAliasSetsItsOption) {
  std::mt19937 random(2);
  for (const Option& option : file_options()) {
    for (const std::string& alias : split(option.aliases, ' ')) {
      const bool inverted = alias.starts_with('!');
      Value value = option.get();
      while (value == option.get()) value = random_value(option, random);
      const std::string toml = inverted ? line(alias.substr(1), !std::get<bool>(value)) : line(alias, value);
      EXPECT_EQ(value_in(load(toml), option.name), value) << alias;
    }
  }
}

TEST(OptionTable, AnOptionalOptionCanBeUnsetAgain) {
  std::mt19937 random(3);
  for (const Option& option : file_options()) {
    if (!option.is_optional()) continue;
    const JobConfig config =
        load(line(option.name, random_value(option, random)), {fmt::format("--{}=", option.name)});
    EXPECT_EQ(value_in(config, option.name), Value()) << option.name;
  }
}

TEST(OptionTable, RandomConfigsSurviveBeingPrinted) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 20; ++trial) {
    JobConfig config;
    const std::vector<Option> options = options_of(config);
    for (const Option& option : options) {
      if (random() % 2 == 0) option.set(random_value(option, random));
    }
    config.checkpoint.initial_load_path = "weights";
    JobConfig loaded = load(to_toml(config));
    loaded.job.config_file = config.job.config_file;
    const std::vector<Option> loaded_options = options_of(loaded);
    for (size_t i = 0; i < options.size(); ++i)
      EXPECT_EQ(loaded_options[i].get(), options[i].get()) << options[i].name;
  }
}

TEST(OptionTable, DefaultsObeyTheirRulesAndFeaturesExist) {
  for (const Option& option : default_options()) {
    EXPECT_EQ(checked(option.get(), option.type(), option.rule), option.get()) << option.name;
    if (!option.feature.empty()) EXPECT_NO_THROW(find_option(default_options(), option.feature));
  }
}

TEST(OptionTable, NoOptionThatDoesNotWorkPassesInSilence) {
  std::mt19937 random(5);
  for (const Option& row : file_options()) {
    if (row.status == kWorks) continue;
    JobConfig config;
    const Option option = find_option(options_of(config), row.name);
    while (option.get() == row.get()) option.set(random_value(option, random));
    std::string said;
    try {
      said = joined(review_options(config), '\n');
    } catch (const Refusal& refusal) {
      said = refusal.what();
    }
    EXPECT_THAT(said, ::testing::HasSubstr(std::string(row.name)));
  }
}

TEST(OptionTable, HelpListsEveryOptionThatWorks) {
  const std::string help = options_help();
  for (const Option& option : default_options()) {
    EXPECT_EQ(help.find(fmt::format("  --{}=", option.name)) != std::string::npos, option.status == kWorks)
        << option.name;
  }
}

TEST(OptionTable, TheReferencePageIsCurrent) {
  const std::string path = TITAN_SOURCE_DIR "/docs/configuration.md";
  if (std::getenv("TITAN_UPDATE_DOCS") != nullptr) write_file_atomically(path, options_reference());
  EXPECT_TRUE(read_file(path) == options_reference()) << "run config_test with TITAN_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace titan::options
