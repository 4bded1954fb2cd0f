#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <memory>
#include <vector>

#include "tests/cuda_stand_ins/stand_ins.h"
#include "tests/support/operation_check.h"
#include "torchtitan_cpp/backends/cuda/cuda_device.h"
#include "torchtitan_cpp/base/log.h"

namespace titan::testing {

// Puts the stand-ins' settings back after each test.
class CudaTest : public ::testing::Test {
 protected:
  CudaTest() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    configure_log(0, true);
  }

  void TearDown() override { stand_in::settings() = original_; }

  static std::unique_ptr<Device> open(const DeviceOptions& options = {}) {
    return cuda::create_device(0, options);
  }

  static CheckOptions cached() { return {.run = {.compile = {.cache_dir = KERNEL_CACHE}}}; }

  static std::unique_ptr<Kernel> prepare(Device& device, const KernelSpec& spec) {
    CompileReport report;
    const std::vector<KernelRequest> requests = {{spec, "checked"}};
    return std::move(device.prepare(requests, cached().run.compile, report).at(0));
  }

 private:
  stand_in::Settings original_ = stand_in::settings();
};

// Device memory with its pinned twin.
template <typename T>
class Mirrored {
 public:
  Mirrored(Device& device, size_t count)
      : count_(count), host_(device.allocate_host(bytes())), device_(device.allocate(bytes())) {}

  void* pointer() const { return device_->data(); }

  void upload(Stream& stream, const std::vector<T>& values) {
    std::memcpy(host_->data(), values.data(), bytes());
    stream.copy_to_device(pointer(), host_->data(), bytes());
  }

  std::vector<T> download(Stream& stream) {
    stream.copy_to_host(host_->data(), pointer(), bytes());
    stream.synchronize();
    std::vector<T> values(count_);
    std::memcpy(values.data(), host_->data(), bytes());
    return values;
  }

 private:
  int64_t bytes() const { return static_cast<int64_t>(count_ * sizeof(T)); }

  size_t count_;
  std::unique_ptr<Memory> host_;
  std::unique_ptr<Memory> device_;
};

}  // namespace titan::testing
