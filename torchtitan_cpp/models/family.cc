#include "torchtitan_cpp/models/family.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/config/option.h"

namespace titan {
namespace {

using options::choice_key;

// torchtitan names a flavor's document-masked twin by a suffix; the config has turned that into an option.
std::string_view without_mask_suffix(std::string_view flavor) {
  for (const std::string_view suffix : {"_flex", "_flex_attn", "_varlen", "_varlen_attn"}) {
    if (flavor.ends_with(suffix)) return flavor.substr(0, flavor.size() - suffix.size());
  }
  return flavor;
}

// A family with one series also answers to its model_type.
bool is_in_series(const Family& family, const Flavor& flavor, std::string_view series) {
  const bool has_one_series = family.flavors.front().series == family.flavors.back().series;
  return choice_key(flavor.series) == choice_key(series) ||
         (has_one_series && choice_key(family.type) == choice_key(series));
}

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> all = {
#define TITAN_FAMILY(name) name::family(),
#include "torchtitan_cpp/models/families/registry.inc"
#undef TITAN_FAMILY
  };
  return all;
}

const Family& find_family(std::string_view type) {
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    if (family.type == type) return family;
    known.push_back(family.type);
  }
  refuse("model_type is \"{}\", but the families that are built are {}", type, fmt::join(known, ", "));
}

void refuse_unknown_series(std::string_view series) {
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    for (const Flavor& flavor : family.flavors) {
      if (is_in_series(family, flavor, series)) return;
      if (std::ranges::count(known, flavor.series) == 0) known.push_back(flavor.series);
    }
  }
  refuse("model.name must be one of {}, not \"{}\"", fmt::join(known, ", "), series);
}

std::pair<const Family*, const Flavor*> find_flavor(std::string_view series, std::string_view name) {
  refuse_unknown_series(series);
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    for (const Flavor& flavor : family.flavors) {
      if (!is_in_series(family, flavor, series)) continue;
      if (choice_key(flavor.name) == choice_key(without_mask_suffix(name))) return {&family, &flavor};
      if (std::ranges::count(known, flavor.name) == 0) known.push_back(flavor.name);
    }
  }
  refuse(
      "model.flavor \"{}\" is not a flavor of {}, which has {}; for another shape, name one of these and set "
      "model.dim and the like, or give model.config_path",
      name, series, fmt::join(known, ", "));
}

}  // namespace titan
