#pragma once

#include <string>
#include <string_view>

namespace titan::options {

// What to write instead of a key that is not an option, as a clause; empty if nothing is likely. `dashes`
// goes before the name of ours.
std::string suggestion_for(std::string_view key, std::string_view dashes);

}  // namespace titan::options
