// Device code: compiled by NVRTC, loaded, and launched.
#pragma once

#include <array>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "torchtitan_cpp/backends/cuda/gpu.h"

namespace titan::cuda {

struct Source {
  std::string name;
  std::string text;  // includes nothing
};

// The cubin. Needs no GPU. Fails with the compiler's output.
std::string compile(const Source& source, int capability);

// The same for several sources, on several threads and through the kernel cache.
std::vector<std::string> compile_cached(std::span<const Source> sources, const Gpu& gpu,
                                        const CompileOptions& options, CompileReport& report);

// A __global__ function, valid for as long as its module lives.
class Function {
 public:
  Function(cudaKernel_t kernel, std::string name) : kernel_(kernel), name_(std::move(name)) {}

  // `values` points to each argument's value.
  void launch(cudaStream_t stream, dim3 grid, unsigned block, void** values) const;

  // CUDA checks no types at a launch, so handwritten kernels take only three: pointers, int64_t and float.
  template <typename... Args>
  void operator()(cudaStream_t stream, int64_t blocks, Args... args) const {
    static_assert(
        ((std::is_pointer_v<Args> || std::is_same_v<Args, int64_t> || std::is_same_v<Args, float>) && ...));
    std::array<void*, sizeof...(Args)> values = {static_cast<void*>(&args)...};
    launch(stream, dim3(static_cast<unsigned>(blocks)), kBlockThreads, values.data());
  }

  static constexpr int64_t kBlockThreads = 256;  // of handwritten kernels

 private:
  cudaKernel_t kernel_;
  std::string name_;
};

// Blocks for a handwritten kernel whose threads stride over `items`.
int64_t blocks_for(int64_t items);

class Module : public Handle {
 public:
  Module(Gpu& gpu, std::string cubin);
  ~Module() override;

  // Loads it onto the GPU now, so that no launch has to.
  Function find(const std::string& name) const;

 private:
  Gpu& gpu_;
  std::string cubin_;
  cudaLibrary_t library_ = nullptr;
};

}  // namespace titan::cuda
