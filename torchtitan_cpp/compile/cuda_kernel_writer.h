// Writes the CUDA kernel that runs one RowPlan, in the terms of cuda_prelude.inc.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "torchtitan_cpp/compile/cuda_layout.h"
#include "torchtitan_cpp/compile/source_writer.h"

namespace titan {

// Where a kernel leaves a reduced output: a float32 matrix in the workspace, whose rows remain to be
// combined.
struct CudaPartials {
  int64_t offset = 0;
  Matrix shape;
};

Matrix cuda_partials_shape(const RowProgram& program, const RowOutput& output, const CudaLayout& layout);

// Opens a __global__ function with the parameters in0, in1, ..., out0, out1, ..., workspace.
void open_cuda_entry(const RowProgram& program, const std::string& entry, SourceWriter& out);

// `partials` has an element for each of the program's outputs.
void write_cuda_kernel(const RowPlan& plan, const CudaLayout& layout, std::span<const CudaPartials> partials,
                       const std::string& entry, SourceWriter& out);

}  // namespace titan
