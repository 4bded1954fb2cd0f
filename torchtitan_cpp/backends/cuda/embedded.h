// The text of this folder's .cu files, which CMake embeds.
#pragma once

#include <string_view>

namespace titan::cuda {

extern const std::string_view kKernelsSource;
extern const std::string_view kFloatOrderSource;

}  // namespace titan::cuda
