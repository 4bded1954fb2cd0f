// Include before any Highway header. Each instruction set compiles a file once more, so we keep AVX-512,
// AVX2, NEON and the portable fallback. SVE and RVV vectors have no size, and our kernels keep vectors in
// arrays.
#pragma once

#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
