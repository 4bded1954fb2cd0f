// The vendors' libraries that this process really uses, which need not be those that it was built with.
#pragma once

#include <string>
#include <vector>

namespace titan {

struct LoadedLibrary {
  std::string name;
  std::string version;
  std::string path;
};

// Loads nothing, so the CUDA libraries appear only once a GPU has been opened.
std::vector<LoadedLibrary> loaded_libraries();

}  // namespace titan
