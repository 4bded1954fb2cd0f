// What this CPU can do at best, measured on all the kernels' threads.
// Each call measures anew, since a shared machine's speed drifts.
#pragma once

#include <cstdint>

namespace titan {

// Multiply-adds on registers alone. The bfloat16 rate is float32's on a CPU without AVX-512 BF16.
double peak_float32_flops();
double peak_bfloat16_flops();

// Bytes read plus written per second, by a copy that touches `bytes` in all and so meets the same caches.
double peak_copy_rate(int64_t bytes);

}  // namespace titan
