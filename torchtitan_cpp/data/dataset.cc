#include "torchtitan_cpp/data/dataset.h"

#include <fmt/ranges.h>
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/places.h"
#include "torchtitan_cpp/data/c4.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<std::string>;

constexpr std::string_view kFormats =
    "data must be JSON (.jsonl, .json, .ndjson) or plain text (.txt, .text, .md), with or without .gz or "
    ".zst; Parquet (.parquet); or Megatron's or llm.c's tokens (.bin)";

std::string lower_case_name(const std::string& path) {
  std::string name = fs::path(path).filename();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name;
}

bool has_suffix(std::string_view name, std::initializer_list<std::string_view> suffixes) {
  return std::ranges::any_of(suffixes, [&](std::string_view suffix) { return name.ends_with(suffix); });
}

std::optional<DataFormat> format_of(const std::string& path) {
  std::string name = lower_case_name(path);
  if (has_suffix(name, {".parquet", ".parq", ".pq"})) return DataFormat::kParquet;
  if (name.ends_with(".bin")) return DataFormat::kTokenFile;
  if (has_suffix(name, {".gz", ".gzip", ".zst", ".zstd"})) name = fs::path(name).stem();
  if (has_suffix(name, {".jsonl", ".json", ".ndjson"})) return DataFormat::kJson;
  if (has_suffix(name, {".txt", ".text", ".md"})) return DataFormat::kPlainText;
  return std::nullopt;
}

// Leaving out one of these would leave out part of the corpus.
bool is_data_in_another_format(const std::string& path) {
  return has_suffix(lower_case_name(path), {".arrow", ".npy", ".csv", ".tsv", ".gz", ".gzip", ".zst", ".zstd",
                                            ".bz2", ".xz", ".lz4", ".7z", ".zip", ".tar", ".tgz", ".idx"});
}

// Megatron's files are also named by their index, or by what the two names share.
std::string with_token_file(const std::string& path) {
  const bool is_index = lower_case_name(path).ends_with(".idx");
  if (!is_index && fs::exists(path)) return path;
  const std::string stem = is_index ? path.substr(0, path.rfind('.')) : path;
  for (const char* extension : {".bin", ".BIN"}) {
    if (fs::exists(stem + extension)) return stem + extension;
  }
  return path;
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

Paths shallow_matches(const std::string& pattern) {
  glob_t found{};
  const int status = glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  return status == 0 ? Paths(found.gl_pathv, found.gl_pathv + found.gl_pathc) : Paths();
}

// "**/" stands for any number of folders.
Paths matches_of(const std::string& pattern) {
  const size_t stars = pattern.find("**/");
  if (stars == std::string::npos || (stars > 0 && pattern[stars - 1] != '/')) return shallow_matches(pattern);
  Paths paths;
  std::string folders = pattern.substr(0, stars);
  do {
    const Paths more = matches_of(folders + pattern.substr(stars + 3));
    paths.insert(paths.end(), more.begin(), more.end());
    folders += "*/";
  } while (std::ranges::any_of(shallow_matches(folders), [](auto& path) { return fs::is_directory(path); }));
  return paths;
}

Paths files_matching(const std::string& pattern) {
  Paths paths;
  for (const std::string& match : matches_of(pattern)) {
    const Paths files = fs::is_directory(match) ? files_under(match) : Paths{match};
    paths.insert(paths.end(), files.begin(), files.end());
  }
  if (paths.empty()) refuse("no file matches {}", pattern);
  return paths;
}

void add_file(Dataset& dataset, const std::string& path, DataFormat format) {
  if (access(path.c_str(), R_OK) != 0)
    refuse("cannot read {}: {}", path, std::generic_category().message(errno));
  if (!fs::is_regular_file(path))
    refuse("{} is not a regular file, and every rank must be able to read it", path);
  dataset.files.push_back({path, format, static_cast<int64_t>(fs::file_size(path))});
}

// One is probably made from the other, and reading both would train on it twice.
void refuse_text_beside_tokens(const Dataset& dataset) {
  const auto is_tokens = [](const DataFile& file) { return file.format == DataFormat::kTokenFile; };
  const auto tokens = std::ranges::find_if(dataset.files, is_tokens);
  const auto text = std::ranges::find_if_not(dataset.files, is_tokens);
  if (tokens == dataset.files.end() || text == dataset.files.end()) return;
  refuse("{} holds both text ({}) and tokens ({}); choose one kind with a glob, such as {}/*.bin",
         dataset.name, text->path, tokens->path, fs::path(tokens->path).parent_path().string());
}

Dataset dataset_at(const std::string& path) {
  const bool is_folder = fs::is_directory(path);
  const bool is_one_file = !is_folder && fs::exists(with_token_file(path));
  Paths paths = {path};
  if (!is_one_file) paths = is_folder ? files_under(path) : files_matching(path);
  std::ranges::transform(paths, paths.begin(), with_token_file);
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());

  Dataset dataset{path};
  Paths left_out;
  for (const std::string& file : paths) {
    const std::optional<DataFormat> format = format_of(file);
    if (format && (is_one_file || !describes_the_data(file))) {
      add_file(dataset, file, *format);
    } else if (is_one_file || is_data_in_another_format(file)) {
      refuse("{} is in a format that cannot be read; {}", file, kFormats);
    } else {
      left_out.push_back(file);
    }
  }
  if (dataset.files.empty()) refuse("{} holds no data; {}", path, kFormats);
  refuse_text_beside_tokens(dataset);
  if (!left_out.empty()) {
    log_warning("leaving out {} of the files in {} as not data, starting with {}", left_out.size(), path,
                left_out.front());
  }
  return dataset;
}

// The text installed with this program, or else the checkout that holds it or that it was built from.
fs::path builtin_folder() {
  std::error_code ignored;
  const auto is_checkout = [&](const fs::path& folder) {
    return fs::exists(folder / "torchtitan_cpp/data/dataset.cc", ignored);
  };
  const fs::path prefix = program_prefix();
  if (fs::exists(prefix / "share/titan/text", ignored)) return prefix / "share/titan/text";
  for (fs::path folder = prefix; folder.has_relative_path(); folder = folder.parent_path()) {
    if (is_checkout(folder)) return folder;
  }
  if (is_checkout(TITAN_SOURCE_DIR)) return TITAN_SOURCE_DIR;
  refuse("the built-in dataset is this project's source, which is no longer at {}; set training.dataset_path",
         TITAN_SOURCE_DIR);
}

// An installed file has ".txt" after its name.
Dataset builtin_dataset() {
  const fs::path root = builtin_folder();
  Dataset dataset{"this project's docs and source"};
  for (const char* readme : {"README.md", "README.md.txt"}) {
    if (fs::exists(root / readme)) add_file(dataset, root / readme, DataFormat::kPlainText);
  }
  for (const char* folder : {"docs", "torchtitan_cpp"}) {
    if (!fs::is_directory(root / folder)) continue;
    for (const std::string& file : files_under(root / folder)) {
      if (has_suffix(file, {".md", ".h", ".cc", ".md.txt", ".h.txt", ".cc.txt"}))
        add_file(dataset, file, DataFormat::kPlainText);
    }
  }
  return dataset;
}

// torchtitan's checkout has these, and its jobs run in its root.
Dataset torchtitan_sample(const std::string& name, const Paths& folders) {
  for (const std::string& folder : folders) {
    if (fs::exists(folder)) return dataset_at(folder);
  }
  refuse(
      "{} is a sample in torchtitan's checkout, and the working directory has no {}; give its folder as "
      "dataset_path, or choose the dataset builtin or c4",
      name, fmt::join(folders, " or "));
}

std::optional<Dataset> dataset_called(const std::string& name) {
  if (name == "builtin") return builtin_dataset();
  if (name == "c4") return c4_on_the_hub("train");
  if (name == "c4_validation") return c4_on_the_hub("validation");
  if (name == "c4_test") return torchtitan_sample(name, {"tests/assets/c4_test", "test/assets/c4_test"});
  if (name == "c4_mini") return torchtitan_sample(name, {"torchtitan/datasets/c4_mini"});
  return std::nullopt;
}

// "WEIGHT:PATH", where a path that does not exist may be a dataset's name.
Dataset mixture_part(const std::string& entry) {
  double weight = 0;
  const auto [end, error] = std::from_chars(entry.data(), entry.data() + entry.size(), weight);
  if (error != std::errc() || *end != ':' || !std::isfinite(weight) || weight <= 0) {
    refuse(R"("{}" must be a positive weight, a colon and a path, as in "0.7:data/web")", entry);
  }
  const std::string path =
      expand_home(entry.substr(std::min(entry.find_first_not_of(' ', end - entry.data() + 1), entry.size())));
  if (path.empty()) refuse(R"("{}" has no path)", entry);
  std::optional<Dataset> dataset = fs::exists(path) ? std::nullopt : dataset_called(path);
  if (!dataset) dataset = dataset_at(path);
  dataset->weight = weight;
  return std::move(*dataset);
}

Dataset blaming(std::string_view option, const std::function<Dataset()>& find) {
  try {
    return find();
  } catch (const fs::filesystem_error& error) {
    refuse("{}: {}", option, error.what());
  } catch (const Refusal& refusal) {
    refuse("{}: {}", option, refusal.what());
  }
}

std::vector<Dataset> corpora_named_in(const JobConfig::Training& training) {
  if (training.dataset_mixture.empty())
    return {find_dataset(training.dataset, training.dataset_path, "training")};
  if (!training.dataset_path.empty()) {
    refuse(
        "training.dataset_path and training.dataset_mixture are both set; move the path into the mixture, or "
        "clear it with --training.dataset_path=");
  }
  std::vector<Dataset> corpora;
  corpora.reserve(training.dataset_mixture.size());
  for (const std::string& entry : training.dataset_mixture) {
    corpora.push_back(blaming("training.dataset_mixture", [&] { return mixture_part(entry); }));
  }
  return corpora;
}

bool has_fields(const Dataset& dataset) {
  return std::ranges::any_of(dataset.files, [](const DataFile& file) {
    return file.format == DataFormat::kJson || file.format == DataFormat::kParquet;
  });
}

std::string describe_files(const Dataset& dataset) {
  int64_t bytes = 0;
  for (const DataFile& file : dataset.files) bytes += file.bytes;
  const size_t files = dataset.files.size();
  return fmt::format("{} ({} file{}, {})", dataset.name, files, files == 1 ? "" : "s",
                     dataset.files.front().fetch ? "fetched as needed" : format_bytes(bytes));
}

}  // namespace

std::string_view name_of(DataFormat format) {
  constexpr std::array<std::string_view, 4> kNames = {"json", "text", "parquet", "tokens"};
  return kNames.at(static_cast<size_t>(format));
}

Dataset find_dataset(const std::string& name, const std::string& path, std::string_view section) {
  if (!path.empty())
    return blaming(fmt::format("{}.dataset_path", section), [&] { return dataset_at(path); });
  return blaming(fmt::format("{}.dataset", section), [&] {
    std::optional<Dataset> dataset = dataset_called(name);
    if (!dataset) {
      refuse(R"(no dataset is called "{}"; set {}.dataset_path to a file, folder or glob of that data)", name,
             section);
    }
    return std::move(*dataset);
  });
}

Dataset find_validation_data(const JobConfig& config) {
  return find_dataset(config.validation.dataset, config.validation.dataset_path, "validation");
}

std::vector<Dataset> find_training_data(const JobConfig& config) {
  const JobConfig::Training& training = config.training;
  std::vector<Dataset> corpora = corpora_named_in(training);
  if (training.text_field != JobConfig::Training().text_field && std::ranges::none_of(corpora, has_fields)) {
    log_warning("training.text_field has no effect on the training data, which is neither JSON nor Parquet");
  }
  return corpora;
}

std::string describe(const std::vector<Dataset>& corpora) {
  if (corpora.size() == 1) return describe_files(corpora.front());
  double total = 0;
  for (const Dataset& corpus : corpora) total += corpus.weight;
  std::string text;
  for (const Dataset& corpus : corpora) {
    text += fmt::format("{}{:.3g}% {}", text.empty() ? "" : ", ", 100 * corpus.weight / total,
                        describe_files(corpus));
  }
  return text;
}

}  // namespace titan
