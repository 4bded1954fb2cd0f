// The kernels of each KernelSpec.
#pragma once

#include <memory>

#include "torchtitan_cpp/backends/cuda/gemm.h"
#include "torchtitan_cpp/backends/cuda/module.h"
#include "torchtitan_cpp/backends/cuda/sdpa.h"
#include "torchtitan_cpp/compile/cuda_choice.h"
#include "torchtitan_cpp/compile/cuda_source.h"

namespace titan::cuda {

// What kernels are made from. It all outlives them.
struct Toolbox {
  Gpu& gpu;
  const Blas& blas;
  Cudnn& cudnn;
  const Module& handwritten;  // kernels.cu

  CudaTarget target() const {
    return {gpu.capability(), gpu.options().deterministic, gpu.options().emulate_float8, cudnn.version(),
            cublasLtGetVersion()};
  }
};

// How kernels.cu is told a type.
inline int64_t code_of(DType dtype) { return static_cast<int64_t>(dtype); }

std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const MatmulSpec& spec);
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const AttentionSpec& spec);
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const GatherSpec& spec);
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const ScatterAddSpec& spec);
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const GroupedMatmulSpec& spec);
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const AssignSpec& spec);
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const CollectSpec& spec);
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const ZeroSpec& spec);

// Attention without cuDNN.
std::unique_ptr<Kernel> make_tiled_attention(const Toolbox& tools, const AttentionSpec& spec);

// `module` holds the compiled `source`.
std::unique_ptr<Kernel> make_row_kernel(std::unique_ptr<Module> module, const CudaSource& source);

}  // namespace titan::cuda
