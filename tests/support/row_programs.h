// RowPrograms for tests: random ones, and the kinds that training fuses.
#pragma once

#include <cstdint>
#include <vector>

#include "torchtitan_cpp/doctor/operation_cases.h"

namespace titan::testing {

enum class Arithmetic : uint8_t {
  kExact,  // every backend must give the reference's bits: no exp or log, and only small integers are summed
  kAny,
};

// Any opcode, type, broadcast and kind of output, on a grid with awkward sizes.
RowProgram random_row_program(uint32_t seed, Arithmetic arithmetic);

// As random_arguments, but for one seed in three with a few zeros, infinities, NaNs and subnormals.
KernelArguments random_row_arguments(const RowProgram& program, uint32_t seed);

struct TrainingSizes {
  int64_t tokens = 0;  // even
  int64_t dim = 0;
  int64_t head_dim = 0;
  int64_t ffn = 0;
  int64_t vocabulary = 0;
  DType dtype = DType::kBFloat16;
};

// Norms, RoPE, SwiGLU, float8 casts, cross-entropy and Adam.
std::vector<OperationCase> training_row_programs(const TrainingSizes& sizes);

}  // namespace titan::testing
