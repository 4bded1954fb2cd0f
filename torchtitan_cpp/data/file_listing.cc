#include "torchtitan_cpp/data/file_listing.h"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <set>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<std::string>;

// A folder is listed under each of its names, since a link's name may say which split it is.
class FolderWalk {
 public:
  explicit FolderWalk(const std::string& root) { visit(root); }

  Paths folders;
  Paths files;

 private:
  using Inode = std::pair<dev_t, ino_t>;

  void visit(const std::string& folder) {
    constexpr int kMostNames = 16;  // folders that link to one another have endlessly many
    struct stat status{};
    if (stat(folder.c_str(), &status) != 0) return;
    const Inode inode{status.st_dev, status.st_ino};
    if (above_.contains(inode) || ++visits_[inode] > kMostNames) return;
    folders.push_back(folder);
    above_.insert(inode);
    for (const fs::directory_entry& entry : std::set(fs::directory_iterator(folder), {})) {
      if (entry.path().filename().string().starts_with('.')) continue;
      std::error_code broken_link;
      if (entry.is_directory(broken_link)) {
        visit(entry.path());
      } else {
        files.push_back(entry.path());
      }
    }
    above_.erase(inode);
  }

  std::set<Inode> above_;
  std::map<Inode, int> visits_;
};

Paths shallow_matches(const std::string& pattern) {
  glob_t found{};
  const int status = glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  return status == 0 ? Paths(found.gl_pathv, found.gl_pathv + found.gl_pathc) : Paths();
}

std::string without_wildcards(const std::string& path) {
  std::string escaped;
  for (const char c : path) {
    if (std::string_view("\\*?[]{}").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

// The patterns that the first braces around position `inside` stand for; none if there are no such braces.
Paths alternatives_around(const std::string& pattern, size_t inside) {
  std::vector<size_t> marks;
  int depth = 0;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char c = pattern[at];
    if (c == '\\') ++at;
    if (c == '{' && depth++ == 0) marks = {at};
    if (depth == 1 && (c == ',' || c == '}')) marks.push_back(at);
    if (c != '}' || depth == 0) continue;
    if (--depth > 0 || marks.front() > inside || at < inside) continue;
    Paths patterns;
    for (size_t i = 1; i < marks.size(); ++i) {
      patterns.push_back(pattern.substr(0, marks.front()) +
                         pattern.substr(marks[i - 1] + 1, marks[i] - marks[i - 1] - 1) +
                         pattern.substr(at + 1));
    }
    return patterns;
  }
  return {};
}

void add_matches(const std::string& pattern, std::set<std::string>& seen, Paths& matches) {
  constexpr size_t kMostPatterns = 2'000'000;
  if (!seen.insert(pattern).second) return;
  if (seen.size() > kMostPatterns)
    refuse("the glob leads to more than {} folders; do links form a loop?", kMostPatterns);
  const size_t stars = pattern.find("**/");
  Paths patterns = alternatives_around(pattern, stars);
  if (patterns.empty() && (stars == std::string::npos || (stars > 0 && pattern[stars - 1] != '/'))) {
    std::ranges::move(shallow_matches(pattern), std::back_inserter(matches));
    return;
  }
  if (patterns.empty()) {
    for (const std::string& root : stars == 0 ? Paths{"./"} : shallow_matches(pattern.substr(0, stars))) {
      if (!fs::is_directory(root)) continue;
      for (const std::string& folder : FolderWalk(root).folders) {
        const std::string slashed = fs::path(folder) / "";
        patterns.push_back(without_wildcards(slashed.substr(stars == 0 ? 2 : 0)) + pattern.substr(stars + 3));
      }
    }
  }
  for (const std::string& simpler : patterns) add_matches(simpler, seen, matches);
}

}  // namespace

Paths files_under(const std::string& folder) {
  Paths files = FolderWalk(folder).files;
  std::ranges::sort(files);
  return files;
}

Paths files_matching(const std::string& pattern) {
  std::set<std::string> seen;
  Paths matches;
  add_matches(pattern, seen, matches);
  Paths files;
  for (const std::string& match : matches) {
    std::error_code broken_link;
    std::ranges::move(fs::is_directory(match, broken_link) ? files_under(match) : Paths{match},
                      std::back_inserter(files));
  }
  if (files.empty()) refuse("no file matches {}", pattern);
  return files;
}

}  // namespace titan
