#include "torchtitan_cpp/runtime/checked_kernel.h"

#include <gmock/gmock.h>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"
#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Body = void (*)(float* in, float* out);

class Custom : public cpu::CpuKernel {
 public:
  explicit Custom(Body body) : body_(body) {}
  void run(std::span<void* const> args, void* /*workspace*/) override {
    body_(static_cast<float*>(args[0]), static_cast<float*>(args[1]));
  }

 private:
  Body body_;
};

// The kernel declares that it reads four floats and writes four.
float run_checked(Body body) {
  const auto device = cpu::create_device({});
  const CatalogEntry entry{.name = "suspect", .argument_bytes = {16, 16}, .input_count = 1};
  const auto kernel = check_access(*device, entry, std::make_unique<Custom>(body));
  std::array<float, 16> memory = {1, 2, 3, 4};
  const auto stream = device->create_stream(StreamRole::kCompute);
  kernel->launch(*stream, std::array<void*, 2>{memory.data(), &memory[8]}, nullptr);
  stream->synchronize();
  return memory[8];
}

TEST(CheckedKernel, RunsAnHonestKernel) {
  EXPECT_EQ(run_checked([](float* in, float* out) { out[0] = in[3]; }), 4);
}

TEST(CheckedKernel, CatchesUndeclaredBytes) {
  const auto writes = ThrowsMessage<Error>(HasSubstr("suspect writes bytes that it did not declare"));
  EXPECT_THAT([] { run_checked([](float* in, float* out) { out[4] = in[0]; }); }, writes);
  EXPECT_THAT([] { run_checked([](float* in, float* out) { out[-1] = in[0]; }); }, writes);
  EXPECT_THAT([] { run_checked([](float* in, float* /*out*/) { in[1] = 0; }); }, writes);
  EXPECT_THAT([] { run_checked([](float* in, float* out) { out[0] = in[4]; }); },
              ThrowsMessage<Error>(HasSubstr("suspect reads bytes that it did not declare")));
}

}  // namespace
}  // namespace titan
