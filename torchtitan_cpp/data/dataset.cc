#include "torchtitan_cpp/data/dataset.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <optional>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/data/c4.h"
#include "torchtitan_cpp/data/file_listing.h"
#include "torchtitan_cpp/data/file_selection.h"
#include "torchtitan_cpp/data/splits.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<std::string>;

// Megatron's files are also named by their index, or by what the two names share.
std::string with_token_file(const std::string& path) {
  const bool is_index = lower_case(path).ends_with(".idx");
  if (!is_index && fs::exists(path)) return path;
  const std::string stem = is_index ? path.substr(0, path.rfind('.')) : path;
  for (const char* extension : {".bin", ".BIN"}) {
    if (fs::exists(stem + extension)) return stem + extension;
  }
  return path;
}

Dataset list_dataset(const std::string& path, SelectionRules rules) {
  rules.is_folder = fs::is_directory(path);
  if (const std::string file = with_token_file(path); !rules.is_folder && fs::exists(file))
    return {path, {data_file({file, file}, rules.split)}};

  Paths paths = rules.is_folder ? files_under(path) : files_matching(path);
  std::ranges::transform(paths, paths.begin(), with_token_file);
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  const size_t fixed =
      rules.is_folder ? path.size() : path.substr(0, path.find_first_of("*?[{\\")).rfind('/') + 1;
  std::string words = path.substr(fixed);
  std::ranges::replace_if(
      words, [](char c) { return std::string_view("*?[]{},").find(c) != std::string_view::npos; }, ' ');
  rules.names_split = !split_of(words, "").empty();

  std::vector<ListedFile> listed;
  listed.reserve(paths.size());
  for (const std::string& file : paths)
    listed.push_back({file, fs::path(file).lexically_proximate(path.substr(0, fixed))});
  Selection selection = select_files(listed, rules, path);
  return {.name = path, .files = std::move(selection.files), .notes = std::move(selection.notes)};
}

Dataset dataset_at(const std::string& path, const SelectionRules& rules) {
  Dataset dataset = list_dataset(path, rules);
  const auto first = std::ranges::find_if(dataset.files, [](const DataFile& file) { return file.bytes > 0; });
  if (first != dataset.files.end())
    dataset.records = probe_kind(*first, {rules.text_field, rules.dataset_format});
  for (DataFile& file : dataset.files) file.has_examples = dataset.has_examples();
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
  const auto add = [&](const std::string& path) {
    dataset.files.push_back({path, DataFormat::kPlainText, static_cast<int64_t>(fs::file_size(path))});
  };
  for (const char* readme : {"README.md", "README.md.txt"}) {
    if (fs::exists(root / readme)) add(root / readme);
  }
  for (const char* folder : {"docs", "torchtitan_cpp"}) {
    if (!fs::is_directory(root / folder)) continue;
    for (const std::string& file : files_under(root / folder)) {
      const fs::path name = file.ends_with(".txt") ? fs::path(file).stem() : fs::path(file);
      if (name.extension() == ".md" || name.extension() == ".h" || name.extension() == ".cc") add(file);
    }
  }
  return dataset;
}

// torchtitan's checkout has these, and its jobs run in its root.
Dataset torchtitan_sample(const std::string& name, const Paths& folders, const SelectionRules& rules) {
  for (const std::string& folder : folders) {
    if (fs::exists(folder)) return dataset_at(folder, rules);
  }
  refuse(
      "{} is a sample in torchtitan's checkout, and the working directory has no {}; give its folder as "
      "dataset_path, or choose the dataset builtin or c4",
      name, fmt::join(folders, " or "));
}

std::optional<Dataset> dataset_called(const std::string& name, const SelectionRules& rules) {
  if (name == "builtin") return builtin_dataset();
  if (name == "c4") return c4_on_the_hub("train");
  if (name == "c4_validation") return c4_on_the_hub("validation");
  if (name == "c4_test")
    return torchtitan_sample(name, {"tests/assets/c4_test", "test/assets/c4_test"}, rules);
  if (name == "c4_mini") return torchtitan_sample(name, {"torchtitan/datasets/c4_mini"}, rules);
  return std::nullopt;
}

// "WEIGHT:PATH", where a path that does not exist may be a dataset's name.
Dataset mixture_part(const std::string& entry, const SelectionRules& rules) {
  double weight = 0;
  const auto [end, error] = std::from_chars(entry.data(), entry.data() + entry.size(), weight);
  if (error != std::errc() || *end != ':' || !std::isfinite(weight) || weight <= 0) {
    refuse(R"("{}" must be a positive weight, a colon and a path, as in "0.7:data/web")", entry);
  }
  const std::string path =
      expand_home(entry.substr(std::min(entry.find_first_not_of(' ', end - entry.data() + 1), entry.size())));
  if (path.empty()) refuse(R"("{}" has no path)", entry);
  std::optional<Dataset> dataset = fs::exists(path) ? std::nullopt : dataset_called(path, rules);
  if (!dataset) dataset = dataset_at(path, rules);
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

Dataset find_dataset(const std::string& name, const std::string& path, std::string_view section,
                     const SelectionRules& rules) {
  if (!path.empty())
    return blaming(fmt::format("{}.dataset_path", section), [&] { return dataset_at(path, rules); });
  return blaming(fmt::format("{}.dataset", section), [&] {
    std::optional<Dataset> dataset = dataset_called(name, rules);
    if (!dataset) {
      refuse(R"(no dataset is called "{}"; set {}.dataset_path to a file, folder or glob of that data)", name,
             section);
    }
    return std::move(*dataset);
  });
}

// "NAME:PATH"
ValidationSet named_set(const std::string& entry, const SelectionRules& rules) {
  const size_t colon = entry.find(':');
  const size_t path = colon == std::string::npos ? colon : entry.find_first_not_of(' ', colon + 1);
  if (colon == 0 || path == std::string::npos)
    refuse(R"(validation.datasets: "{}" must be a name, a colon and a path, as in "code:data/code.jsonl")",
           entry);
  return {entry.substr(0, colon),
          blaming("validation.datasets", [&] { return dataset_at(expand_home(entry.substr(path)), rules); })};
}

// Even while validation is off, or turning it on later would change the training data.
std::vector<DataFile> held_out_files(const JobConfig& config) {
  if (config.validation.dataset_path.empty() && config.validation.datasets.empty()) return {};
  try {
    std::vector<DataFile> files;
    for (ValidationSet& set : find_validation_data(config))
      std::ranges::move(set.data.files, std::back_inserter(files));
    return files;
  } catch (const Refusal&) {
    if (config.validation.enable) throw;
    return {};
  }
}

std::vector<Dataset> corpora_named_in(const JobConfig::Training& training, const SelectionRules& rules) {
  if (training.dataset_mixture.empty())
    return {find_dataset(training.dataset, training.dataset_path, "training", rules)};
  if (!training.dataset_path.empty()) {
    refuse(
        "training.dataset_path and training.dataset_mixture are both set; move the path into the mixture, or "
        "clear it with --training.dataset_path=");
  }
  std::vector<Dataset> corpora;
  corpora.reserve(training.dataset_mixture.size());
  for (const std::string& entry : training.dataset_mixture) {
    corpora.push_back(blaming("training.dataset_mixture", [&] { return mixture_part(entry, rules); }));
  }
  return corpora;
}

bool uses_text_field(const Dataset& dataset) {
  return std::ranges::any_of(dataset.files, [](const DataFile& file) {
    return has_fields(file.format) || file.format == DataFormat::kArchive;
  });
}

std::string describe_files(const Dataset& dataset) {
  int64_t bytes = 0;
  for (const DataFile& file : dataset.files) bytes += file.bytes;
  const size_t files = dataset.files.size();
  return fmt::format("{} ({} file{}{}, {})", dataset.name, files, files == 1 ? "" : "s",
                     dataset.has_examples() ? fmt::format(" of {} records", name_of(dataset.records)) : "",
                     dataset.files.front().fetch ? "fetched as needed" : format_bytes(bytes));
}

}  // namespace

std::vector<ValidationSet> find_validation_data(const JobConfig& config) {
  const JobConfig::Validation& validation = config.validation;
  const bool reads_all = canonical_split(config.training.dataset_split) == kAllSplits;
  const SelectionRules rules{.split = std::string(reads_all ? kAllSplits : "validation"),
                             .text_field = config.training.text_field,
                             .dataset_format = config.training.dataset_format};
  std::vector<ValidationSet> sets;
  if (validation.datasets.empty() || !validation.dataset_path.empty() ||
      validation.dataset != JobConfig::Validation().dataset)
    sets.push_back({"", find_dataset(validation.dataset, validation.dataset_path, "validation", rules)});
  for (const std::string& entry : validation.datasets) {
    const std::string& name = sets.emplace_back(named_set(entry, rules)).name;
    if (std::ranges::count(sets, name, &ValidationSet::name) > 1)
      refuse("validation.datasets: two sets are called {}", name);
  }
  return sets;
}

std::vector<Dataset> find_training_data(const JobConfig& config) {
  const JobConfig::Training& training = config.training;
  const SelectionRules rules{.split = canonical_split(training.dataset_split),
                             .text_field = training.text_field,
                             .held_out = held_out_files(config),
                             .dataset_format = training.dataset_format};
  std::vector<Dataset> corpora = corpora_named_in(training, rules);
  if (training.text_field != JobConfig::Training().text_field &&
      std::ranges::none_of(corpora, uses_text_field))
    corpora.front().notes.emplace_back(
        "training.text_field has no effect on the training data, which has no fields");
  for (Dataset& corpus : corpora) {
    const DataFile& first = corpus.files.front();
    const auto is_first = [&](const DataFile& held_out) {
      std::error_code ignored;
      return first.format != DataFormat::kArchive && fs::equivalent(first.path, held_out.path, ignored);
    };
    if (config.validation.enable && std::ranges::any_of(rules.held_out, is_first))
      corpus.notes.push_back(
          fmt::format("{} is named for validation too, so the validation loss is of text that is trained on",
                      first.path));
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
