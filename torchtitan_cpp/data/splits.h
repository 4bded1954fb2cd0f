// Which split a file belongs to, by the names that the `datasets` library goes by.
#pragma once

#include <string>
#include <string_view>

namespace titan {

inline constexpr std::string_view kAllSplits = "all";

// "train", "validation" or "test" for any of their names, such as "dev"; else `name` in lower case.
std::string canonical_split(std::string_view name);

// Of a path from the corpus's folder: one of those three, or `other` if it names that, or else nothing. A
// folder's name beats the file's.
std::string split_of(std::string_view path, std::string_view other);

}  // namespace titan
