#pragma once

#include <cstddef>
#include <functional>

namespace titan {

// One for each core, up to a limit: a login node has many cores, and many users.
size_t default_thread_count();

// Calls `body` with each index below `count`, in ascending order, on up to `threads` threads, of which the
// caller's is one. Rethrows the exception of the lowest index.
void in_parallel(size_t count, const std::function<void(size_t)>& body,
                 size_t threads = default_thread_count());

}  // namespace titan
