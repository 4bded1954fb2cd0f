#include "torchtitan_cpp/base/places.h"

#include <cstdlib>
#include <filesystem>

#include "torchtitan_cpp/base/error.h"

namespace titan {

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

}  // namespace titan
