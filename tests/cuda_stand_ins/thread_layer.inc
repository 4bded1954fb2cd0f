// Included ahead of CUDA source to make it host code. Whatever is not defined here is a compile error.
#include "kernel_abi.h"

namespace titan::stand_in {

__attribute__((section(".data"))) static const ThreadState* state;

// Shared memory is all that a kernel's library has in .bss.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

static void start_block(const ThreadState* running) {
  state = running;
#ifndef __SANITIZE_ADDRESS__
  __builtin_memset(__bss_start, 0xff, _end - __bss_start);
#endif
}

template <typename T>
constexpr int kSize = sizeof(T);
template <typename T>
constexpr int kSize<T*> = 0;

template <typename T>
T from_slot(ArgumentSlot slot) {
  T value;
  __builtin_memcpy(&value, &slot, sizeof(T));
  return value;
}

template <auto kKernel>
struct EntryOf;

template <typename... Args, void (*kKernel)(Args...)>
struct EntryOf<kKernel> {
  // A constructor, because braces evaluate their arguments in order.
  EntryOf(Args... args) { kKernel(args...); }
  static void run(const ArgumentSlot* slots) { EntryOf{from_slot<Args>(*slots++)...}; }
  static constexpr int kSizes[] = {kSize<Args>...};
  static constexpr Entry kEntry = {sizeof...(Args), kSizes, start_block, run};
};

}  // namespace titan::stand_in

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define threadIdx (::titan::stand_in::state->thread)
#define blockIdx (::titan::stand_in::state->block)
#define blockDim (::titan::stand_in::state->block_size)
#define gridDim (::titan::stand_in::state->grid_size)

inline void __syncthreads() { titan::stand_in::state->barrier(); }
inline void __trap() { titan::stand_in::state->trap(); }

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __builtin_bit_cast(
      T, titan::stand_in::state->shuffle_xor(mask, __builtin_bit_cast(unsigned, value), distance));
}

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

extern "C" float fabsf(float), rintf(float), expf(float), logf(float), sqrtf(float);
