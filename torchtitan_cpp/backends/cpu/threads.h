// The threads that share one kernel's work. oneDNN runs inside them, and starts none of its own.
//
// They are not OpenMP's, because its loops end in a barrier for the whole team: every kernel then stalls
// whenever something else has one of the cores. Here a thread that is late is simply left out.
#pragma once

#include <cstdint>
#include <functional>

namespace titan::cpu {

// OMP_NUM_THREADS if set, or else an equal share of the cores that this process may use. At least 1.
int default_thread_count(int local_size);

// With OMP_PROC_BIND, merely loading OpenMP pins the main thread, and so every thread that it starts, to one
// core. This gives the calling thread all of OpenMP's cores back.
void undo_openmp_binding();

// For the whole process. Kernels size their workspaces by it, so it must not rise while any kernel exists.
void set_thread_count(int count);
int thread_count();

// Whether this many equal tasks leave the threads idle for at most an eighth of the time.
bool keeps_threads_busy(int64_t tasks);

// Calls body(index, thread) for each index below `count`, and waits. Indices are handed out in rising order
// to whichever thread is free, so each should be worth some microseconds. Calls that overlap in time have
// different values of `thread`, all below thread_count(). Rethrows one of the body's exceptions. Loops do not
// nest.
void parallel_for(int64_t count, const std::function<void(int64_t index, int thread)>& body);

}  // namespace titan::cpu
