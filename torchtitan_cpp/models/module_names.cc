#include "torchtitan_cpp/models/module_names.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan {

bool is_named_in(const Parameter& parameter, const std::vector<std::string>& names) {
  if (names.empty()) return false;
  const std::string own =
      fmt::format(".{}. .{}. .{}.", parameter.name, parameter.hf.name, parameter.hf.tied_name);
  return std::ranges::any_of(names, [&](const std::string& name) {
    return !name.empty() && own.find('.' + name + '.') != std::string::npos;
  });
}

void freeze_modules(Model& model, const std::vector<std::string>& names) {
  for (Parameter& parameter : model.parameters) parameter.frozen |= is_named_in(parameter, names);
}

void refuse_unknown_modules(std::string_view option, const std::vector<std::string>& names,
                            const std::vector<Parameter>& candidates, std::string_view what) {
  for (const std::string& name : names) {
    if (std::ranges::any_of(candidates, [&](const Parameter& each) { return is_named_in(each, {name}); }))
      continue;
    std::vector<std::string> known;
    for (const Parameter& each : candidates) {
      if (each.layer.value_or(0) > 0 || (!known.empty() && known.back().starts_with(each.module + ' ')))
        continue;
      known.push_back(fmt::format("{} ({})", each.module, each.hf.name.substr(0, each.hf.name.rfind('.'))));
    }
    refuse("{}: no {} is called \"{}\". Any whole parts of names like these will do: {}", option, what, name,
           fmt::join(known, ", "));
  }
}

}  // namespace titan
