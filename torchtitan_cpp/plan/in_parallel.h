#pragma once

#include <cstddef>
#include <functional>

namespace titan {

// Calls `body` with each index below `count`, on a few threads. Rethrows the exception of the lowest index.
void in_parallel(size_t count, const std::function<void(size_t)>& body);

}  // namespace titan
