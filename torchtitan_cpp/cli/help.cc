#include "torchtitan_cpp/cli/help.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "torchtitan_cpp/config/option.h"

namespace titan {
namespace {

constexpr std::string_view kCompletionFunction = R"(_titan() {{
  local words='' word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} command=${{COMP_WORDS[1]}}
  local options='{options}'
  if [[ ${{COMP_WORDS[0]}} == *train* ]]; then command=train; elif ((COMP_CWORD == 1)); then command=''; fi
  [[ $word == = ]] && word=''
  [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD - 2]}}
  case $before in
    help | --help) words='{topics}' ;;
{choices}    *)
      case $command in
        '') words='help --version {commands}' ;;
{flags}      esac
      ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _titan titan titan-train run_llama_train.sh
)";

std::vector<std::string> option_sections() {
  std::vector<std::string> sections;
  for (const options::Option& option : options::default_options()) {
    const std::string_view section = option.name.substr(0, option.name.find('.'));
    if (option.status == options::kWorks && std::ranges::count(sections, section) == 0)
      sections.emplace_back(section);
  }
  return sections;
}

std::string about_sections() {
  return "A job's options come from --job.config_file=FILE.toml and from flags, which beat the file.\n"
         "`--help all` lists them all, and `--help SECTION` those of one of these:\n" +
         wrap_text(fmt::format("{}", fmt::join(option_sections(), ", ")), 2);
}

std::string overview_of(const std::vector<Command>& commands) {
  std::string text = "Usage: titan COMMAND [arguments]\n\n";
  for (const Command& command : commands) text += fmt::format("  {:<12}{}\n", command.name, command.summary);
  return text + "\n`titan COMMAND --help` explains one, and `titan --version` prints the version.\n\n" +
         about_sections();
}

std::string help_of(const Command& command) {
  std::string text = fmt::format("Usage: {}\n\n{}", usage_of(command),
                                 wrap_text(fmt::format("{} {}", command.summary, command.details), 0));
  if (!command.flags.empty()) text += '\n';
  for (const auto& [name, value, help] : command.flags)
    text += fmt::format("  {:<19} {}\n", fmt::format("{}{}{}", name, value.empty() ? "" : "=", value), help);
  text += fmt::format("\nExample:\n  {}\n", command.example);
  return command.takes_job_options ? text + '\n' + about_sections() : text;
}

}  // namespace

std::string help_on(const std::vector<Command>& commands, std::string_view topic) {
  if (topic.empty()) return overview_of(commands);
  if (const auto command = std::ranges::find(commands, topic, &Command::name); command != commands.end())
    return help_of(*command);
  if (topic == "all") return options_help();
  if (std::ranges::count(option_sections(), topic) > 0) return options_help(topic);
  refuse("there is no command or section \"{}\".\n{}", topic, overview_of(commands));
}

// Where it offers nothing, the shell completes file names.
std::string completion_script(const std::vector<Command>& commands, std::string_view shell) {
  if (shell != "bash" && shell != "zsh")
    refuse("there is completion for bash and zsh, but not for {}", shell);
  std::string all_options;
  std::string choices;
  for (const options::Option& option : options::default_options()) {
    if (option.status != options::kWorks) continue;
    all_options += fmt::format(" --{}", option.name);
    std::string words;
    for (const std::string& choice : options::split(option.rule.choices, ' '))
      words += ' ' + choice.substr(0, choice.find('='));
    if (!words.empty()) choices += fmt::format("    --{}) words='{}' ;;\n", option.name, words);
  }
  std::string names;
  std::string flags;
  for (const Command& command : commands) {
    names += fmt::format(" {}", command.name);
    std::string words = command.takes_job_options ? "--help $options" : "--help";
    for (const CommandFlag& flag : command.flags) words += fmt::format(" {}", flag.name);
    flags += fmt::format("        {}) [[ $word == -* ]] && words=\"{}\" ;;\n", command.name, words);
  }
  return (shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "") +
         fmt::format(kCompletionFunction, fmt::arg("options", all_options), fmt::arg("choices", choices),
                     fmt::arg("commands", names), fmt::arg("flags", flags),
                     fmt::arg("topics", fmt::format("all {}{}", fmt::join(option_sections(), " "), names)));
}

}  // namespace titan
