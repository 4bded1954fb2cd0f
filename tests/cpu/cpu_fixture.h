#pragma once

#include "torchtitan_cpp/backends/cpu/simd_targets.h"
// Must follow simd_targets.h.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <memory>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/cpu/threads.h"

namespace titan::testing {

inline std::unique_ptr<Device> cpu_with_threads(int threads) {
  auto device = cpu::create_device({});
  cpu::set_thread_count(threads);
  return device;
}

// Runs `body` with each instruction set that is compiled in and that this CPU has.
template <typename Body>
void for_each_instruction_set(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace titan::testing
