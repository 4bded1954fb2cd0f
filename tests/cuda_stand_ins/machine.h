// The pretend GPU that the stand-ins share.
#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <cstddef>
#include <functional>
#include <mutex>
#include <random>
#include <string_view>

#include "tests/cuda_stand_ins/stand_ins.h"

namespace titan::stand_in {

[[noreturn]] void reject(std::string_view rule);

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> rule, Args&&... args) {
  if (!holds) reject(fmt::format(rule, std::forward<Args>(args)...));
}

// Held by every call that touches the machine, and while work runs.
std::unique_lock<std::recursive_mutex> lock_machine();

std::mt19937& random_engine();

// A device pointer is no host address, so the host cannot read through it. This gives the memory behind one,
// and rejects a range that is not inside one allocation.
std::byte* resolve(const void* device, int64_t bytes, int64_t alignment = 1);

// Fills with NaN.
void poison(std::byte* memory, int64_t bytes);

// Whether the work is finished. It is called again if not. Each replay of a graph calls a fresh copy.
using Work = std::function<bool()>;

// Nothing runs until the host waits. Collectives start in the order of their calls, whatever their streams.
void enqueue(cudaStream_t stream, Work work, bool collective = false);

// Runs work until none can proceed.
void run_all();

// For calls that wait for the whole device. They are forbidden during a capture.
void synchronize_device();
void require_no_capture(std::string_view call);

}  // namespace titan::stand_in
