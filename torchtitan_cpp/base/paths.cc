#include "torchtitan_cpp/base/paths.h"

#include <pwd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// This process's, without a name. Empty if it is not known.
std::string home_of(const std::string& user) {
  if (user.empty()) {
    const char* home = std::getenv("HOME");
    return home != nullptr ? home : "";
  }
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 1 << 14> strings{};
  getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

std::string program_prefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

std::string cache_folder(std::string_view kind, std::string_view option) {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, std::pair{"HOME", "/.cache"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') return fmt::format("{}{}/torchtitan_cpp/{}", root, below, kind);
  }
  refuse("neither XDG_CACHE_HOME nor HOME is set; name a folder for {} in {}", kind, option);
}

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t slash = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, slash - 1);
  const std::string home = home_of(user);
  if (home.empty()) {
    refuse(R"("{0}" names a home folder, but {1}; for the name itself, write "./{0}")", path,
           user.empty() ? "HOME is not set" : "there is no user " + user);
  }
  return home + path.substr(slash);
}

}  // namespace titan
