// Tokenizers' regular expressions, as PCRE2 must be given them.
#pragma once

#include <string>
#include <string_view>

namespace titan {

// From Oniguruma's dialect, which the tokenizers library uses. Refuses, by name, any construct that is not
// known to mean the same in both.
std::string translate_pattern(std::string_view pattern);

// The pattern, in either dialect, that matches just `text`.
std::string literal_pattern(std::string_view text);

}  // namespace titan
