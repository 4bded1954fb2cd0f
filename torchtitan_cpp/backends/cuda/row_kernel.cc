// Runs the code generated for a RowProgram.
#include <vector>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"

namespace titan::cuda {
namespace {

class RowKernel final : public Kernel {
 public:
  RowKernel(std::unique_ptr<Module> module, const CudaSource& source)
      : module_(std::move(module)), workspace_bytes_(source.workspace_bytes) {
    for (const CudaLaunch& launch : source.launches) {
      steps_.push_back(
          {module_->find(launch.entry), dim3(launch.grid[0], launch.grid[1], launch.grid[2]), launch.block});
    }
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    pointers_.assign(args.begin(), args.end());
    pointers_.push_back(workspace);
    addresses_.clear();
    for (void*& pointer : pointers_) addresses_.push_back(static_cast<void*>(&pointer));
    for (const Step& step : steps_)
      step.function.launch(native(stream), step.grid, step.block, addresses_.data());
  }

 private:
  struct Step {
    Function function;
    dim3 grid;
    unsigned block;
  };

  std::unique_ptr<Module> module_;
  int64_t workspace_bytes_;
  std::vector<Step> steps_;
  std::vector<void*> pointers_;  // members, so that a launch reuses their storage
  std::vector<void*> addresses_;
};

}  // namespace

std::unique_ptr<Kernel> make_row_kernel(std::unique_ptr<Module> module, const CudaSource& source) {
  return std::make_unique<RowKernel>(std::move(module), source);
}

}  // namespace titan::cuda
