// Times kernels and collectives on their own, by the host's clock around batches of launches.
#pragma once

#include <map>
#include <vector>

#include "torchtitan_cpp/doctor/check_collectives.h"

namespace titan {

// Runs kernels on random data, since tensor cores multiply zeros faster than real numbers.
class KernelTimer {
 public:
  explicit KernelTimer(Device& device)
      : device_(device), stream_(device.create_stream(StreamRole::kCompute)) {}

  // One launch, in each of a few batches that last about `batch_seconds`; fastest first.
  std::vector<double> samples(Kernel& kernel, const KernelSpec& spec, double batch_seconds);
  double seconds(Kernel& kernel, const KernelSpec& spec, double batch_seconds) {
    return samples(kernel, spec, batch_seconds).front();
  }

 private:
  void fill_random(std::byte* data, const Matrix& shape);
  void fill_ids(std::byte* data, const Matrix& shape, const KernelSpec& spec);

  Device& device_;
  std::map<DType, std::unique_ptr<Memory>> patterns_;
  std::unique_ptr<Stream> stream_;
};

// One launch, in the fastest of a few batches. Collective; a spec without segments only keeps in step, and
// takes no time.
double collective_seconds(Connection& connection, const CollectiveSpec& spec);

}  // namespace titan
