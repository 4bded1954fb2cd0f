#include "torchtitan_cpp/data/file_selection.h"

#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/archive.h"
#include "torchtitan_cpp/data/input_file.h"
#include "torchtitan_cpp/data/metadata_files.h"
#include "torchtitan_cpp/data/record_kind.h"
#include "torchtitan_cpp/data/splits.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  DataFile file;
  std::string name;
  std::string split;
};

using Inode = std::pair<dev_t, ino_t>;

Inode inode_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return {status.st_dev, status.st_ino};
}

std::string without_extensions(const std::string& path) {
  return fs::path(path).parent_path() / FileName(path).stem;
}

// Damage is left for the reader to report.
bool start_alike(const DataFile& a, const DataFile& b) {
  constexpr size_t kHeadBytes = 4096;
  try {
    return InputFile(a.path).peek(kHeadBytes) == InputFile(b.path).peek(kHeadBytes);
  } catch (const Refusal&) {
    return true;
  }
}

// Of two files whose names differ only in their extensions.
bool are_one_file(const Candidate& a, const Candidate& b) {
  if (FileName(a.name).extension == FileName(b.name).extension) return start_alike(a.file, b.file);
  return (has_fields(a.file.format) && has_fields(b.file.format)) ||
         (a.file.format == b.file.format && a.file.format != DataFormat::kPlainText);
}

class Selector {
 public:
  Selector(const SelectionRules& rules, const std::string& source) : rules_(rules), source_(source) {}

  Selection select(const std::vector<ListedFile>& listed) {
    for (const ListedFile& file : listed) add(file);
    if (rules_.split != kAllSplits) {
      leave_out_metadata();
      choose_subset();
      choose_split();
      leave_out_held_out();
      leave_out_copies();
    }
    if (files_.empty()) refuse("{} holds no data; {}", source_, kReadableFormats);
    refuse_text_beside_tokens();
    Selection selection;
    for (Candidate& candidate : files_) selection.files.push_back(std::move(candidate.file));
    for (const auto& [reason, names] : left_out_) {
      constexpr size_t kNamesShown = 3;
      selection.notes.push_back(fmt::format(
          "Leaving out of {}, as {}: {}{}", source_, reason,
          fmt::join(std::span(names).first(std::min(names.size(), kNamesShown)), ", "),
          names.size() > kNamesShown ? fmt::format(" and {} more", names.size() - kNamesShown) : ""));
    }
    return selection;
  }

 private:
  static constexpr const char* kNotData = "not data";

  void add(const ListedFile& listed) {
    const FileName name(listed.name);
    // Leaving out one of these would leave out part of the corpus.
    const bool may_be_data = name.format() || name.is_compressed || name.extension == ".idx";
    if (!may_be_data || is_always_metadata(listed.name) || is_index_of_data(listed.name)) {
      left_out_[kNotData].push_back(listed.name);
    } else {
      files_.push_back({data_file(listed, rules_.split), listed.name, split_of(listed.name, rules_.split)});
    }
  }

  void leave_out(const std::string& reason, const std::function<bool(const Candidate&)>& is_left_out) {
    std::vector<Candidate> kept;
    for (const Candidate& candidate : files_) {
      if (is_left_out(candidate)) {
        left_out_[reason].push_back(candidate.name);
      } else {
        kept.push_back(candidate);
      }
    }
    files_ = std::move(kept);
  }

  int64_t bytes_in(std::string_view split) const {
    int64_t bytes = 0;
    for (const Candidate& candidate : files_)
      bytes += candidate.split == split ? candidate.file.bytes + 1 : 0;
    return bytes;
  }

  void leave_out_metadata() {
    MetadataFilter filter(rules_.text_field);
    for (const Candidate& candidate : files_) filter.count(candidate.name, candidate.file);
    const auto lacks_text = [&](const Candidate& each) { return filter.is_metadata(each.name, each.file); };
    const auto has_examples = [&](const Candidate& each) {
      return probe_kind(each.file, {rules_.text_field}) != RecordKind::kText;
    };
    // Examples have no text field either.
    const auto is_among_examples = [&] {
      const auto data = std::ranges::find_if_not(files_, lacks_text);
      return data != files_.end() && has_examples(*data);
    };
    leave_out(kNotData, [&](const Candidate& each) {
      return lacks_text(each) && !(has_examples(each) && is_among_examples());
    });
  }

  // A repository on the hub may hold several corpora, each in a folder.
  void choose_subset() {
    if (!rules_.is_folder) return;
    std::set<std::string> folders;
    for (const Candidate& candidate : files_)
      folders.insert(candidate.name.substr(0, candidate.name.find('/') + 1));
    const bool is_c4 =
        std::ranges::any_of(files_, [](const Candidate& each) { return each.name.starts_with("en/c4-"); });
    const std::string chosen = is_c4 ? "en/" : default_subset(source_, folders);
    if (chosen.empty()) return;
    leave_out("outside " + chosen,
              [&](const Candidate& candidate) { return !candidate.name.starts_with(chosen); });
  }

  void choose_split() {
    std::set<std::string> splits;
    for (const Candidate& candidate : files_) splits.insert(candidate.split);
    const bool is_for_validation = rules_.split == "validation";
    if (rules_.names_split || splits.empty() ||
        (splits.size() == 1 && (!rules_.is_folder || is_for_validation)))
      return;
    std::string wanted = rules_.split;
    if (is_for_validation && !splits.contains(wanted)) wanted = splits.contains("test") ? "test" : "";
    if (wanted == "train" && !splits.contains(wanted)) wanted = "";
    if (!splits.contains(wanted)) {
      if (splits.erase("") > 0) splits.insert("train");
      refuse("{} has no {} split, only {}; name one in training.dataset_split, or name the files with a glob",
             source_, rules_.split, fmt::join(splits, " and "));
    }
    if (wanted == "train") refuse_unclear_training_split();
    leave_out(wanted.empty() ? "held out by their names" : fmt::format("not the {} split", wanted),
              [&](const Candidate& candidate) { return candidate.split != wanted; });
  }

  // A corpus of articles may have one on "dog training".
  void refuse_unclear_training_split() const {
    const auto named = std::ranges::find(files_, "train", &Candidate::split);
    if (bytes_in("") <= bytes_in("train") || named->name.find("-of-0") != std::string::npos) return;
    const auto other = std::ranges::find_if(files_, [&](const Candidate& candidate) {
      return candidate.split.empty() && candidate.file.format == named->file.format;
    });
    if (other == files_.end()) return;
    refuse(
        "{} is named like the train split of {}, but most of the data, such as {}, is in no split; name the "
        "files with a glob, or read them all with training.dataset_split = \"all\"",
        named->name, source_, other->name);
  }

  void leave_out_held_out() {
    std::set<Inode> inodes;
    std::set<int64_t> sizes;
    std::set<std::string> digests;
    std::multimap<std::pair<Inode, std::string>, Candidate> by_stem;
    const auto stem_of = [](const DataFile& file) {
      return std::pair(inode_of(fs::absolute(file.path).parent_path()), FileName(file.path).stem);
    };
    for (const DataFile& file : rules_.held_out) {
      inodes.insert(inode_of(file.path));
      sizes.insert(file.bytes);
      digests.insert(sampled_digest(file));
      by_stem.emplace(stem_of(file), Candidate{.file = file, .name = file.path});
    }
    const auto is_held_out = [&](const Candidate& candidate) {
      const DataFile& file = candidate.file;
      if (inodes.contains(inode_of(file.path))) return true;
      if (sizes.contains(file.bytes) && digests.contains(sampled_digest(file))) return true;
      const auto [begin, end] = by_stem.equal_range(stem_of(file));
      return std::any_of(begin, end, [&](const auto& twin) { return are_one_file(candidate, twin.second); });
    };
    if (!inodes.empty() && !std::ranges::all_of(files_, is_held_out))
      leave_out("validation data", is_held_out);
  }

  void leave_out_copies() {
    std::set<Inode> seen;
    leave_out("links to files that are read",
              [&](const Candidate& each) { return !seen.insert(inode_of(each.file.path)).second; });

    const auto preference = [](const Candidate& each) {
      return std::tuple(each.file.format, FileName(each.name).is_compressed, std::string_view(each.name));
    };
    std::multimap<std::string, const Candidate*> by_stem;
    for (const Candidate& candidate : files_) by_stem.emplace(without_extensions(candidate.name), &candidate);
    leave_out("other forms of files that are read", [&](const Candidate& candidate) {
      const auto [begin, end] = by_stem.equal_range(without_extensions(candidate.name));
      return std::any_of(begin, end, [&](const auto& twin) {
        return preference(*twin.second) < preference(candidate) && are_one_file(candidate, *twin.second);
      });
    });

    if (std::ranges::all_of(files_,
                            [](const Candidate& each) { return each.file.format == DataFormat::kArchive; }))
      return;
    leave_out("archives that are unpacked beside themselves", [](const Candidate& candidate) {
      return candidate.file.format == DataFormat::kArchive && is_unpacked(candidate.file.path);
    });
  }

  // One is probably made from the other, and reading both would train on it twice.
  void refuse_text_beside_tokens() const {
    const auto is_tokens = [](const Candidate& each) { return each.file.format == DataFormat::kTokenFile; };
    const auto tokens = std::ranges::find_if(files_, is_tokens);
    const auto text = std::ranges::find_if_not(files_, is_tokens);
    if (tokens == files_.end() || text == files_.end()) return;
    const fs::path example = tokens->file.path;
    refuse("{} holds both text ({}) and tokens ({}); choose one kind with a glob, such as {}/*{}", source_,
           text->name, tokens->name, example.parent_path().string(), example.extension().string());
  }

  const SelectionRules& rules_;
  const std::string& source_;
  std::vector<Candidate> files_;
  std::map<std::string, std::vector<std::string>> left_out_;  // by reason
};

}  // namespace

DataFile data_file(const ListedFile& listed, const std::string& split) {
  const std::string& path = listed.path;
  const std::optional<DataFormat> format = FileName(listed.name).format();
  if (!format) refuse("{} is in a format that cannot be read; {}", listed.name, kReadableFormats);
  if (access(path.c_str(), R_OK) != 0) refuse("cannot read {}: {}", path, system_error_text());
  if (!fs::is_regular_file(path))
    refuse("{} is not a regular file, and every rank must be able to read it", path);
  return {path, *format, static_cast<int64_t>(fs::file_size(path)),
          *format == DataFormat::kArchive ? split : ""};
}

Selection select_files(const std::vector<ListedFile>& listed, const SelectionRules& rules,
                       const std::string& source) {
  return Selector(rules, source).select(listed);
}

}  // namespace titan
