#include "torchtitan_cpp/doctor/timing.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

#include "torchtitan_cpp/base/stopwatch.h"

namespace titan {
namespace {

constexpr int64_t kPatternBytes = int64_t{1} << 20;
constexpr int kBatches = 3;
constexpr double kMostLaunches = 200;
constexpr int kCollectiveLaunches = 4;

// The arguments of one launch, with undefined content.
struct Buffers {
  Buffers(Device& device, const Signature& signature) {
    for (const auto* shapes : {&signature.inputs, &signature.outputs}) {
      for (const Matrix& shape : *shapes)
        args.push_back(memory.emplace_back(device.allocate(shape.bytes()))->data());
    }
  }

  std::vector<std::unique_ptr<Memory>> memory;
  std::vector<void*> args;
};

double seconds_each(Stream& stream, int launches, const std::function<void()>& launch) {
  stream.synchronize();
  const Stopwatch watch;
  for (int i = 0; i < launches; ++i) launch();
  stream.synchronize();
  return watch.seconds() / launches;
}

// Element `index` of a kernel's integers. Ids are spread over their table, and groups have an even load. For
// any other, such as a label or a first key, 0 is valid.
int64_t usual_integer(const KernelSpec& spec, int64_t index) {
  const int64_t spread = index * 7919;
  if (const auto* gather = std::get_if<GatherSpec>(&spec)) return spread % gather->table.rows;
  if (const auto* scatter = std::get_if<ScatterAddSpec>(&spec)) return spread % scatter->table_rows;
  if (const auto* grouped = std::get_if<GroupedMatmulSpec>(&spec)) {
    const auto [alignment, expected] = grouped->sizes;
    return expected * index / grouped->groups / alignment * alignment;
  }
  const auto* collect = std::get_if<CollectSpec>(&spec);
  if (collect == nullptr) return 0;
  return index % collect->groups < collect->rows.rows / collect->tokens ? spread % collect->rows.rows : -1;
}

}  // namespace

std::vector<double> KernelTimer::samples(Kernel& kernel, const KernelSpec& spec, double batch_seconds) {
  const Signature signature = signature_of(spec);
  const Buffers buffers(device_, signature);
  const auto workspace = device_.allocate(std::max<int64_t>(kernel.workspace_bytes(), 1));
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const Matrix& shape = signature.inputs[i];
    if (shape.dtype == DType::kInt32) {
      fill_ids(buffers.memory[i]->data(), shape, spec);
    } else {
      fill_random(buffers.memory[i]->data(), shape);
    }
  }
  const auto launch = [&] { kernel.launch(*stream_, buffers.args, workspace->data()); };
  seconds_each(*stream_, 1, launch);  // loads code and touches pages
  std::vector<double> times = {seconds_each(*stream_, 1, launch)};
  const int launches = static_cast<int>(std::clamp(batch_seconds / times[0], 1.0, kMostLaunches));
  for (int batch = 0; batch < kBatches; ++batch) times.push_back(seconds_each(*stream_, launches, launch));
  std::ranges::sort(times);
  return times;
}

void KernelTimer::fill_random(std::byte* data, const Matrix& shape) {
  std::unique_ptr<Memory>& pattern = patterns_[shape.dtype];
  if (!pattern) {
    pattern = device_.allocate_host(kPatternBytes);
    std::mt19937 engine(static_cast<uint32_t>(shape.dtype));
    std::normal_distribution<float> normal;
    for (int64_t i = 0; i < kPatternBytes / size_of(shape.dtype); ++i)
      store_element(shape.dtype, pattern->data(), i, normal(engine));
  }
  for (int64_t done = 0; done < shape.bytes(); done += kPatternBytes)
    stream_->copy_to_device(data + done, pattern->data(), std::min(kPatternBytes, shape.bytes() - done));
}

void KernelTimer::fill_ids(std::byte* data, const Matrix& shape, const KernelSpec& spec) {
  const auto host = device_.allocate_host(shape.bytes());
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const auto id = static_cast<int32_t>(usual_integer(spec, i));
    std::memcpy(host->data() + i * sizeof(id), &id, sizeof(id));
  }
  stream_->copy_to_device(data, host->data(), shape.bytes());
  stream_->synchronize();
}

double collective_seconds(Connection& connection, const CollectiveSpec& spec) {
  const Buffers buffers(connection.device, signature_of(spec, connection.world.size()));
  const auto launch = [&] {
    if (!spec.segments.empty()) connection.communicator->launch(spec, *connection.stream, buffers.args);
  };
  seconds_each(*connection.stream, 1, launch);  // connects
  double best = std::numeric_limits<double>::infinity();
  for (int batch = 0; batch < kBatches; ++batch) {
    connection.world.all_gather("");
    best = std::min(best, seconds_each(*connection.stream, kCollectiveLaunches, launch));
  }
  return spec.segments.empty() ? 0 : best;
}

}  // namespace titan
