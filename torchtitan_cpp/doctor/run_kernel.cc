#include "torchtitan_cpp/doctor/run_kernel.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

constexpr std::byte kPoison{0xff};
constexpr int64_t kAlignment = 256;
constexpr int64_t kGuardBytes = 4 * kAlignment;

struct Region {
  int64_t start = 0;
  int64_t bytes = 0;
};

// Regions of one allocation, with guards between them.
class GuardedRegions {
 public:
  Region add(int64_t bytes, int64_t offset) {
    const Region region{size_ + offset, bytes};
    size_ = round_up(region.start + bytes, kAlignment) + kGuardBytes;
    return region;
  }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = kGuardBytes;
};

bool has_shapes(const std::vector<HostMatrix>& arrays, const std::vector<Matrix>& shapes) {
  return std::ranges::equal(arrays, shapes, {}, &HostMatrix::shape);
}

}  // namespace

HostMatrix poisoned(const Matrix& shape) {
  HostMatrix matrix(shape);
  std::ranges::fill(matrix.bytes, kPoison);
  return matrix;
}

std::vector<HostMatrix> run_kernel(Device& device, const KernelSpec& spec, const KernelArguments& arguments,
                                   const RunOptions& options) {
  const Signature signature = signature_of(spec);
  check(has_shapes(arguments.inputs, signature.inputs) && has_shapes(arguments.outputs, signature.outputs),
        "the arguments do not fit {}", describe(spec));
  CompileReport report;
  const std::array requests = {KernelRequest{spec, "checked", options.jit}};
  const auto kernel = std::move(device.prepare(requests, options.compile, report).at(0));

  GuardedRegions layout;
  std::vector<std::byte> before;
  std::vector<Region> regions;
  for (const auto* arrays : {&arguments.inputs, &arguments.outputs}) {
    for (const HostMatrix& array : *arrays) {
      regions.push_back(layout.add(array.shape.bytes(), options.misalign ? size_of(array.shape.dtype) : 0));
      before.resize(layout.size(), kPoison);
      std::ranges::copy(array.bytes, before.begin() + regions.back().start);
    }
  }
  const Region workspace = layout.add(kernel->workspace_bytes(), 0);
  before.resize(layout.size(), kPoison);

  const auto host = device.allocate_host(layout.size());
  const auto memory = device.allocate(layout.size());
  std::ranges::copy(before, host->data());
  std::vector<void*> args(regions.size());
  std::ranges::transform(regions, args.begin(), [&](Region region) { return memory->data() + region.start; });
  const auto stream = device.create_stream(StreamRole::kCompute);
  stream->copy_to_device(memory->data(), host->data(), layout.size());
  kernel->launch(*stream, args, memory->data() + workspace.start);
  stream->copy_to_host(host->data(), memory->data(), layout.size());
  stream->synchronize();

  // Undoes the writes that are allowed. No other may remain.
  const auto restore = [&](Region region) {
    std::memcpy(host->data() + region.start, before.data() + region.start, region.bytes);
  };
  std::vector<HostMatrix> outputs = arguments.outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Region region = regions[arguments.inputs.size() + i];
    std::memcpy(outputs[i].bytes.data(), host->data() + region.start, region.bytes);
    restore(region);
  }
  restore(workspace);
  check(std::memcmp(before.data(), host->data(), before.size()) == 0,
        "{} wrote outside its outputs and workspace", describe(spec));
  return outputs;
}

}  // namespace titan
