#include <toml++/toml.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/text_encoding.h"
#include "torchtitan_cpp/config/settings.h"
#include "torchtitan_cpp/config/spellings.h"

namespace titan::options {
namespace {

struct Entry {
  std::string key;
  const toml::node* node;

  int64_t line() const { return node->source().begin.line; }
};

// In the order of the file.
std::vector<Entry> flatten(const toml::table& root, const std::string& path) {
  constexpr size_t kMostKeys = 2000;
  constexpr size_t kLongestKey = 200;
  std::vector<Entry> entries;
  std::vector<std::pair<std::string, const toml::table*>> pending = {{"", &root}};
  while (!pending.empty()) {
    const auto [prefix, table] = pending.back();
    pending.pop_back();
    for (const auto& [name, node] : *table) {
      const std::string key = prefix + std::string(name.str());
      if (key.size() > kLongestKey) {
        refuse("{}:{}: a key with its sections may have {} characters, and {:.40}... has more", path,
               node.source().begin.line, kLongestKey, key);
      }
      if (entries.size() == kMostKeys)
        refuse("{} has more than {} keys, which is the limit", path, kMostKeys);
      if (node.is_table()) {
        pending.emplace_back(key + ".", node.as_table());
      } else {
        entries.push_back({key, &node});
      }
    }
  }
  std::ranges::stable_sort(entries, {}, &Entry::line);
  return entries;
}

std::optional<List> list_of(const toml::node& node) {
  if (!node.is_array()) return std::nullopt;
  List list;
  for (const toml::node& item : *node.as_array()) {
    if (!item.is_string()) return std::nullopt;
    list.push_back(item.as_string()->get());
  }
  return list;
}

// Nothing for a value that no option could take, such as a date.
std::optional<Value> value_of(const toml::node& node) {
  if (node.is_boolean()) return node.as_boolean()->get();
  if (node.is_integer()) return node.as_integer()->get();
  if (node.is_floating_point()) return node.as_floating_point()->get();
  if (node.is_string()) return node.as_string()->get();
  if (std::optional<List> list = list_of(node)) return *list;
  if (!node.is_array()) return std::nullopt;
  Lists lists;
  for (const toml::node& item : *node.as_array()) {
    std::optional<List> list = list_of(item);
    if (!list) return std::nullopt;
    lists.push_back(*list);
  }
  return lists;
}

toml::table parse_toml(const std::string& text, const std::string& path) {
  // The parser limits the nesting of values, but follows a key's dots by recursion.
  constexpr int64_t kMostDots = 10'000;
  if (std::ranges::count(text, '.') > kMostDots)
    refuse("{} has more than {} dots, which is the limit; is a key nested that deep?", path, kMostDots);
  try {
    return toml::parse(text, path);
  } catch (const toml::parse_error& error) {
    refuse("{}:{}: this is not valid TOML: {}", path, error.source().begin.line, error.description());
  }
}

}  // namespace

std::string read_config_file(const std::string& path) {
  try {
    return decode_text(read_small_file(path, size_t{1} << 20), path);
  } catch (const Refusal& refusal) {
    refuse("job.config_file: {}", refusal.what());
  }
}

Settings read_toml(const std::string& text, const std::string& path, List& faults) {
  const toml::table root = parse_toml(text, path);
  Settings settings;
  for (const Entry& entry : flatten(root, path)) {
    const std::string origin = fmt::format("{}:{}: {}", path, entry.line(), entry.key);
    const Spelling* spelling = find_spelling(entry.key);
    if (spelling == nullptr) {
      settings.unknown.push_back({entry.key, origin});
    } else if (entry.key == "job.config_file") {
      faults.push_back(origin + " can only be a flag: one file cannot include another");
    } else if (std::optional<Value> value = value_of(*entry.node)) {
      if (spelling->may_be_bare && entry.node->is_boolean()) *value = format_value(*value);
      settings.known.push_back({entry.key, origin, *value});
    } else {
      faults.push_back(fmt::format("{} must be {}", origin, describe(spelling->type)));
    }
  }
  return settings;
}

}  // namespace titan::options
