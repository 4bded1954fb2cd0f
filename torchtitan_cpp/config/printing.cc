// The table of options as TOML, as JSON, as --help, and as the reference page.
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/overloaded.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/config/json.h"
#include "torchtitan_cpp/config/spellings.h"

namespace titan {
namespace {

using options::List;
using options::Option;

constexpr std::string_view kIntroduction = R"(# Configuration

<!-- Generated from torchtitan_cpp/config/. To refresh it, run config_test with TITAN_UPDATE_DOCS=1. -->

A job is a TOML file, named by `--job.config_file`, and flags. A flag beats the file, and the file beats the
default. `titan config [flags]` prints the result as TOML that loads back unchanged.

| To | Write |
|---|---|
| Set `steps` under `[training]` | `--training.steps=100` or `--training.steps 100` |
| Turn a boolean on | `--training.compile` |
| Turn it off | `--training.compile=false` or `--training.no-compile` |
| Give a list | `--compile.components=model,loss` |
| Give a list of lists | `--parallelism.module_fqns_per_model_part='tok_embeddings,layers.0;layers.1,norm,output'` |
| Unset what the file sets | `--model.dim=` |

A flag given twice takes its last value, and hyphens may stand for underscores. Relative paths start at the working
directory, and `~` or `~user` at that home folder. Unknown keys, wrong types and values out of range are refused
together, each with its file and line. `--job.ignore_unknown_keys` turns the unknown keys into one warning.

No option is silently ignored. A value other than the default takes effect, unless its row says otherwise:

| Mark | What a run does |
|---|---|
| **No effect.** | Goes on, and logs the reason |
| **Default only.** | Refuses, because the feature is unsupported and the run would differ without it |
| Needs `x`. | Logs that the option has no effect, while `x` is off |

## torchtitan's files

The names and meanings are those of torchtitan in August 2024, with all degrees under `[parallelism]`, and those of
v0.2.2 for later features. Every other spelling from February 2024 to v0.2.2 is accepted, but for the options of
fault tolerance and of torchtitan's kernels for experts. [torchtitan.md](torchtitan.md) lists the differences.

`[float8]` and `[mx]` may also be written under `[quantize.linear]` or `[quantize.dense]`.
)";

struct Section {
  std::string_view name;
  std::vector<const Option*> rows;
};

// A nested section such as training.dataloader stays within its parent, as dotted keys.
std::vector<Section> sections_of(const std::vector<Option>& table) {
  std::vector<Section> sections;
  for (const Option& option : table) {
    const std::string_view name = option.name.substr(0, option.name.find('.'));
    if (sections.empty() || sections.back().name != name) sections.push_back({name});
    sections.back().rows.push_back(&option);
  }
  return sections;
}

std::string_view key_of(const Option& option) { return option.name.substr(option.name.find('.') + 1); }

std::string_view mark_of(const Option& option) {
  constexpr std::array kMarks = {"", "No effect.", "Default only."};
  return kMarks.at(option.status);
}

std::string values_of(options::Type type, const options::Rule& rule) {
  std::string allowed = describe(rule);
  if (allowed.empty()) return std::string(describe(type));
  if (type == options::Type::kString) return allowed;
  return fmt::format("{}: {}", describe(type), allowed);
}

std::string reference_row(const Option& option) {
  std::string meaning = option.status == options::kWorks ? "" : fmt::format("**{}** ", mark_of(option));
  meaning += option.help;
  if (!option.feature.empty()) meaning += fmt::format(" Needs `{}`.", option.feature);
  List aliases;
  for (const std::string& alias : options::split(option.aliases, ' ')) {
    aliases.push_back(alias.starts_with('!') ? "`" + alias.substr(1) + "` (inverted)" : "`" + alias + "`");
  }
  if (!aliases.empty()) meaning += " Also " + absl::StrJoin(aliases, ", ") + ".";
  return fmt::format("| `{}` | {} | `{}` | {} |\n", key_of(option), values_of(option.type(), option.rule),
                     options::format_value(option.get()), meaning);
}

// JSON has no infinity.
OrderedJson json_of(const options::Value& value) {
  return std::visit(
      Overloaded{[](options::Unset) { return OrderedJson(); },
                 [](double number) { return std::isinf(number) ? OrderedJson("inf") : OrderedJson(number); },
                 [](const auto& other) { return OrderedJson(other); }},
      value);
}

}  // namespace

std::string to_json(const JobConfig& config) {
  JobConfig copy = config;
  OrderedJson json;
  for (const Option& option : options::options_of(copy)) {
    OrderedJson* member = &json;
    for (const std::string& key : options::split(option.name, '.')) member = &(*member)[key];
    *member = json_of(option.get());
  }
  return format_json(json) + '\n';
}

std::string to_toml(const JobConfig& config) {
  JobConfig copy = config;
  const std::vector<Option> table = options::options_of(copy);
  List blocks;
  for (const Section& section : sections_of(table)) {
    std::string& block = blocks.emplace_back(fmt::format("[{}]\n", section.name));
    for (const Option* option : section.rows) {
      if (option->name == "job.config_file") continue;
      const options::Value value = option->get();
      block += std::holds_alternative<options::Unset>(value)
                   ? fmt::format("# {} is unset\n", key_of(*option))
                   : fmt::format("{} = {}\n", key_of(*option), options::format_value(value));
    }
  }
  return absl::StrJoin(blocks, "\n");
}

std::string wrap_text(std::string_view text, size_t indent) {
  constexpr size_t kWidth = 100;
  std::string wrapped;
  std::string line(indent, ' ');
  for (const std::string& word : options::split(text, ' ')) {
    if (line.size() + word.size() >= kWidth) wrapped += std::exchange(line, std::string(indent, ' ')) + '\n';
    line += line.size() > indent ? ' ' + word : word;
  }
  return wrapped + line + '\n';
}

std::string options_help(std::string_view only_section) {
  std::string help =
      "Options, with their defaults. --a.b=v is the key b under [a] in the TOML file, and beats it.\n"
      "docs/configuration.md also lists torchtitan's other spellings, and the options that do nothing "
      "here.\n";
  for (const Section& section : sections_of(options::default_options())) {
    if (!only_section.empty() && section.name != only_section) continue;
    std::string block;
    for (const Option* option : section.rows) {
      if (option->status != options::kWorks) continue;
      block += fmt::format("  --{}={}  ({})\n", option->name, options::format_value(option->get()),
                           values_of(option->type(), option->rule));
      block += wrap_text(option->help, 6);
    }
    if (!block.empty()) help += '\n' + block;
  }
  return help;
}

std::string options_reference() {
  std::string page(kIntroduction);
  for (const Section& section : sections_of(options::default_options())) {
    page +=
        fmt::format("\n## [{}]\n\n| Key | Values | Default | Meaning |\n|---|---|---|---|\n", section.name);
    for (const Option* option : section.rows) page += reference_row(*option);
  }
  page += "\n## Keys that are translated\n\n| Key | Values | Meaning |\n|---|---|---|\n";
  for (const auto& [key, spelling] : options::spellings()) {
    if (spelling.help.empty()) continue;
    page += fmt::format("| `{}` | {} | {} |\n", key, values_of(spelling.type, spelling.rule), spelling.help);
  }
  return page;
}

}  // namespace titan
