#include "torchtitan_cpp/data/dataset.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<std::string>;

constexpr std::string_view kFormats =
    "data must be JSON Lines (.jsonl, .json, .ndjson) or plain text (.txt, .text, .md), with or without .gz";

std::string lower_case_name(const std::string& path) {
  std::string name = fs::path(path).filename();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name;
}

bool has_suffix(const std::string& path, std::initializer_list<std::string_view> suffixes) {
  std::string name = lower_case_name(path);
  if (name.ends_with(".gz")) name = fs::path(name).stem();
  return std::ranges::any_of(suffixes, [&](std::string_view suffix) { return name.ends_with(suffix); });
}

std::optional<TextFormat> format_of(const std::string& path) {
  if (has_suffix(path, {".jsonl", ".json", ".ndjson"})) return TextFormat::kJsonLines;
  if (has_suffix(path, {".txt", ".text", ".md"})) return TextFormat::kPlainText;
  return std::nullopt;
}

// Leaving out one of these would leave out part of the corpus.
bool is_data_in_another_format(const std::string& path) {
  return has_suffix(path, {".parquet", ".arrow", ".bin", ".npy", ".csv", ".tsv", ".zst", ".zstd", ".bz2",
                           ".xz", ".zip", ".tar", ".tgz"});
}

bool describes_the_data(const std::string& path) {
  const std::string name = lower_case_name(path);
  const std::string stem = name.substr(0, name.find('.'));
  return stem == "readme" || stem == "license" || stem == "dataset_info" || stem == "dataset_infos";
}

// In name order, at any depth, leaving out what is hidden.
Paths files_under(const fs::path& folder) {
  Paths paths;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      paths.push_back(entry->path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

Paths files_matching(const std::string& pattern) {
  glob_t found{};
  const int status = glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (status != 0) refuse("no file or folder matches {}", pattern);
  Paths paths;
  for (const char* match : std::span(found.gl_pathv, found.gl_pathc)) {
    const Paths files = fs::is_directory(match) ? files_under(match) : Paths{match};
    paths.insert(paths.end(), files.begin(), files.end());
  }
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  return paths;
}

void add_file(Dataset& dataset, const std::string& path, TextFormat format) {
  if (access(path.c_str(), R_OK) != 0)
    refuse("cannot read {}: {}", path, std::generic_category().message(errno));
  if (!fs::is_regular_file(path))
    refuse("{} is not a regular file, and every rank must be able to read it", path);
  dataset.files.push_back({path, format});
  dataset.bytes += static_cast<int64_t>(fs::file_size(path));
}

Dataset dataset_at(const std::string& path) {
  const bool is_folder = fs::is_directory(path);
  const bool is_one_file = !is_folder && fs::exists(path);
  Paths paths = {path};
  if (!is_one_file) paths = is_folder ? files_under(path) : files_matching(path);

  Dataset dataset{path};
  Paths left_out;
  for (const std::string& file : paths) {
    const std::optional<TextFormat> format = format_of(file);
    if (format && (is_one_file || !describes_the_data(file))) {
      add_file(dataset, file, *format);
    } else if (is_one_file || is_data_in_another_format(file)) {
      refuse("{} is in a format that cannot be read; {}", file, kFormats);
    } else {
      left_out.push_back(file);
    }
  }
  if (dataset.files.empty()) refuse("{} holds no data; {}", path, kFormats);
  if (!left_out.empty()) {
    log_warning("leaving out {} of the files in {} as not data, starting with {}", left_out.size(), path,
                left_out.front());
  }
  return dataset;
}

// The checkout that holds this program, or else the one that it was built from.
fs::path source_folder() {
  std::error_code ignored;
  const auto is_checkout = [&](const fs::path& folder) {
    return fs::exists(folder / "torchtitan_cpp/data/dataset.cc", ignored);
  };
  for (fs::path folder = fs::read_symlink("/proc/self/exe", ignored); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (is_checkout(folder)) return folder;
  }
  if (is_checkout(TITAN_SOURCE_DIR)) return TITAN_SOURCE_DIR;
  refuse("the built-in dataset is this project's source, which is no longer at {}; set training.dataset_path",
         TITAN_SOURCE_DIR);
}

Dataset builtin_dataset() {
  const fs::path root = source_folder();
  Dataset dataset{"this project's docs and source"};
  if (fs::exists(root / "README.md")) add_file(dataset, root / "README.md", TextFormat::kPlainText);
  for (const char* folder : {"docs", "torchtitan_cpp"}) {
    if (!fs::is_directory(root / folder)) continue;
    for (const std::string& file : files_under(root / folder)) {
      if (has_suffix(file, {".md", ".h", ".cc"})) add_file(dataset, file, TextFormat::kPlainText);
    }
  }
  return dataset;
}

}  // namespace

Dataset find_dataset(const JobConfig::Training& training) {
  if (training.dataset_path.empty() && training.dataset != "builtin") {
    refuse(
        "training.dataset is \"{}\", but nothing is downloaded: set training.dataset_path to a file, folder "
        "or "
        "glob of that data, or use --training.dataset=builtin",
        training.dataset);
  }
  try {
    return training.dataset_path.empty() ? builtin_dataset() : dataset_at(training.dataset_path);
  } catch (const fs::filesystem_error& error) {
    refuse("training.dataset_path: {}", error.what());
  } catch (const Refusal& refusal) {
    refuse("training.dataset_path: {}", refusal.what());
  }
}

}  // namespace titan
