#include "torchtitan_cpp/runtime/checked_kernel.h"

#include <algorithm>
#include <cstring>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/runtime/memory_plan.h"

namespace titan {
namespace {

constexpr int64_t kGuardBytes = 16384;

class CheckedKernel : public Kernel {
 public:
  CheckedKernel(Device& device, CatalogEntry entry, std::unique_ptr<Kernel> kernel)
      : device_(device), entry_(std::move(entry)), kernel_(std::move(kernel)) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    // All ones is NaN in every float type; 0x3c is an ordinary number in each.
    if (trial(stream, args, std::byte{0xff}) != trial(stream, args, std::byte{0x3c})) {
      fail("the kernel {} reads bytes that it did not declare: {}", entry_.name, describe(entry_.work));
    }
    kernel_->launch(stream, args, workspace);
  }

 private:
  // Where each argument, and then the workspace, lies in the private copy; last, the copy's size.
  std::vector<int64_t> lay_out(std::span<void* const> args) const {
    std::vector<int64_t> offsets;
    int64_t end = kGuardBytes;
    const auto take = [&](int64_t bytes) {
      offsets.push_back(end);
      end += round_up(bytes, kBufferAlignment) + kGuardBytes;
    };
    for (size_t i = 0; i < args.size(); ++i) {
      const auto twin = static_cast<size_t>(std::ranges::find(args, args[i]) - args.begin());
      if (twin < i && entry_.argument_bytes[twin] == entry_.argument_bytes[i]) {
        offsets.push_back(offsets[twin]);
      } else {
        take(entry_.argument_bytes[i]);
      }
    }
    take(workspace_bytes());
    offsets.push_back(end);
    return offsets;
  }

  // The outputs' bytes.
  std::vector<std::byte> trial(Stream& stream, std::span<void* const> args, std::byte filling) {
    const std::vector<int64_t> offsets = lay_out(args);
    const int64_t size = offsets.back();
    const int64_t workspace = offsets[args.size()];
    const auto copy = device_.allocate(size);
    const auto before = device_.allocate_host(size);
    const auto after = device_.allocate_host(size);
    std::fill_n(before->data(), size, filling);
    std::vector<void*> private_args;
    for (size_t i = 0; i < args.size(); ++i) {
      stream.copy_to_host(before->data() + offsets[i], args[i], entry_.argument_bytes[i]);
      private_args.push_back(copy->data() + offsets[i]);
    }
    stream.copy_to_device(copy->data(), before->data(), size);
    kernel_->launch(stream, private_args, copy->data() + workspace);
    stream.copy_to_host(after->data(), copy->data(), size);
    stream.synchronize();

    // Whatever still differs once the declared writes are copied back was not declared.
    std::vector<std::byte> outputs;
    for (size_t i = entry_.input_count; i < args.size(); ++i) {
      const std::span<const std::byte> written(after->data() + offsets[i], entry_.argument_bytes[i]);
      outputs.insert(outputs.end(), written.begin(), written.end());
      std::ranges::copy(written, before->data() + offsets[i]);
    }
    std::copy_n(after->data() + workspace, workspace_bytes(), before->data() + workspace);
    if (std::memcmp(before->data(), after->data(), size) != 0) {
      fail("the kernel {} writes bytes that it did not declare: {}", entry_.name, describe(entry_.work));
    }
    return outputs;
  }

  Device& device_;
  CatalogEntry entry_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace

std::unique_ptr<Kernel> check_access(Device& device, const CatalogEntry& entry,
                                     std::unique_ptr<Kernel> kernel) {
  return std::make_unique<CheckedKernel>(device, entry, std::move(kernel));
}

}  // namespace titan
