// Matrix products, on the calling thread alone. The only file that knows oneDNN is gemm.cc.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>

#include "torchtitan_cpp/backends/cpu/blocks.h"

namespace titan::cpu {

// The fields mean what they do in MatmulSpec. No size is 0, and the result is float32.
struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;

  auto operator<=>(const GemmShape&) const = default;
};

// Whether gemm_float32 takes operands of any floating-point type here, and widens them as it reads them.
bool gemm_widens_operands();

// Multiplies and sums in float32.
void gemm_float32(const GemmShape& shape, const Block& a, const Block& b, const Block& out);

// Whether the CPU multiplies bfloat16, and ONEDNN_MAX_CPU_ISA allows it to.
bool has_bfloat16_hardware();

// A product of dense bfloat16 matrices, for that hardware. Several threads may run one at once.
class BFloat16Gemm {
 public:
  explicit BFloat16Gemm(const GemmShape& shape);
  ~BFloat16Gemm();
  BFloat16Gemm(const BFloat16Gemm&) = delete;
  BFloat16Gemm& operator=(const BFloat16Gemm&) = delete;

  int64_t scratch_bytes() const;
  void run(void* a, void* b, void* out, void* scratch) const;

 private:
  struct Plan;
  std::unique_ptr<Plan> plan_;
};

}  // namespace titan::cpu
