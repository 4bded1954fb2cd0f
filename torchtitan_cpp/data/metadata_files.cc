#include "torchtitan_cpp/data/metadata_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/record_reader.h"

namespace titan {
namespace {

std::string first_part(std::string_view path) {
  const std::string name = lower_case(base_name(path));
  return name.substr(0, name.find('.'));
}

// Never a text to train on, where there is other data.
bool is_notice(std::string_view path) {
  static const std::set<std::string> names = {
      "changelog", "change_log", "changes",      "release_notes", "licence",
      "copying",   "notice",     "citation",     "contributing",  "code_of_conduct",
      "datacard",  "data_card",  "dataset_card", "datasheet",     "checksums",
      "md5sum",    "md5sums",    "sha256sum",    "sha256sums",    "requirements",
      "merges",    "vocab"};
  const std::string name = first_part(path);
  return names.contains(name) || name.starts_with("readme") || name.starts_with("license");
}

// Could be either, so its content or its company decides.
bool is_named_like_metadata(std::string_view path) {
  static const std::set<std::string> names = {"metadata",
                                              "meta",
                                              "info",
                                              "state",
                                              "config",
                                              "manifest",
                                              "index",
                                              "stats",
                                              "statistics",
                                              "schema",
                                              "summary",
                                              "dataset_dict",
                                              "dataset-metadata",
                                              "croissant",
                                              "tokenizer",
                                              "tokenizer_config",
                                              "notes",
                                              "authors",
                                              "version",
                                              "files",
                                              "urls",
                                              "sources",
                                              "todo",
                                              "description",
                                              "about",
                                              "usage",
                                              "instructions"};
  return is_notice(path) || names.contains(first_part(path));
}

// A damaged shard must not pass for metadata, so other faults count only if `is_likely`.
bool lacks_field(const DataFile& file, const std::string& field, bool is_likely) {
  try {
    const bool is_json = file.format == DataFormat::kJson;
    const std::optional<Record> first = (is_json ? open_json(file.path) : open_csv(file.path, field))->next();
    if (first && is_json) text_of_json_record(first->bytes, field);
    return is_likely && (!first || (is_json && !first->bytes.starts_with('{')));
  } catch (const MissingField&) {
    return true;
  } catch (const Refusal&) {
    return is_likely;
  }
}

std::string_view value_after(std::string_view line, std::string_view key) {
  const size_t at = line.find(key);
  if (at == std::string_view::npos) return {};
  line.remove_prefix(std::min(line.find_first_not_of(" \"'", at + key.size()), line.size()));
  return line.substr(0, line.find_first_of(" \"'\r"));
}

}  // namespace

bool is_index_of_data(std::string_view path) {
  const FileName name(path);
  const auto mentions = [stem = lower_case(name.stem)](const char* word) {
    return stem.find(word) != std::string::npos;
  };
  if (name.extension == ".npy")
    return std::ranges::any_of(std::array{"idx", "index", "indices", "offset", "length", "mask"}, mentions);
  return name.extension == ".idx" && FileName(name.stem).format();
}

bool is_always_metadata(std::string_view path) {
  const std::string name = first_part(path);
  return name == "readme" || name == "license" || name == "dataset_info" || name == "dataset_infos";
}

void MetadataFilter::count(std::string_view name, const DataFile& file) {
  if (!is_named_like_metadata(name)) bytes_[FileName(name).extension] += file.bytes + 1;
}

bool MetadataFilter::is_metadata(std::string_view name, const DataFile& file) const {
  if (bytes_.empty()) return false;
  const std::string extension = FileName(name).extension;
  const auto& [main_extension, main_bytes] =
      *std::ranges::max_element(bytes_, {}, [](const auto& each) { return each.second; });
  // What datasets' map() and filter() leave beside their input.
  if (file.format == DataFormat::kArrow)
    return base_name(name).starts_with("cache-") || base_name(name).starts_with("tmp");
  if (file.format == DataFormat::kPlainText) {
    const bool is_beside_records = FileName(main_extension).format() != DataFormat::kPlainText;
    return is_notice(name) || (is_beside_records && (extension == ".md" || is_named_like_metadata(name)));
  }
  if (file.format != DataFormat::kJson && file.format != DataFormat::kCsv) return false;
  constexpr int64_t kLargestUnnamed = int64_t{16} << 20;
  if (is_named_like_metadata(name)) return lacks_field(file, text_field_, true);
  return extension != main_extension && file.bytes < kLargestUnnamed && lacks_field(file, text_field_, false);
}

std::string default_subset(const std::string& folder, const std::set<std::string>& subfolders) {
  std::ifstream readme(folder + "/README.md");
  std::set<std::string> subsets;
  std::string latest;
  std::string chosen;
  std::string line;
  if (!std::getline(readme, line) || line.find("---") == std::string::npos) return "";
  while (std::getline(readme, line) && !line.starts_with("---")) {
    if (const std::string_view name = value_after(line, "config_name:"); !name.empty()) latest = name;
    if (latest == "default" || value_after(line, " default:") == "true") chosen = latest;
    if (!latest.empty()) subsets.insert(latest);
  }
  if (subsets.size() < 2 || subfolders.size() < 2) return "";
  if (subfolders.contains(chosen + '/')) return chosen + '/';
  if (!chosen.empty() && subfolders.contains("data/")) return "data/";
  refuse(
      "{} holds several corpora ({:.200}), which may overlap; name the folder of one, or several with a glob",
      folder, fmt::format("{}", fmt::join(subsets, ", ")));
}

}  // namespace titan
