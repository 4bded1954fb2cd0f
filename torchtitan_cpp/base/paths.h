// Where the program's own files are, and the user's.
#pragma once

#include <string>
#include <string_view>

namespace titan {

// The folder above this program's bin/: the build folder, or where it was installed.
std::string program_prefix();

// The user's cache of `kind`, such as "kernels". Without a home it refuses, naming the option that sets one.
std::string cache_folder(std::string_view kind, std::string_view option);

// Replaces a leading "~" or "~user" with that home folder. No shell does so in a file, or after a flag's '='.
// Refuses if there is no such home.
std::string expand_home(const std::string& path);

}  // namespace titan
