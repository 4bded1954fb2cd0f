// Loads and launches kernels that nvrtc.cc compiled for the host. Each CUDA thread is a fiber. Warps run one
// at a time, in a seeded order, as far as the next barrier, so a missing barrier reads stale or poisoned
// memory.
#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <vector>

#include "tests/cuda_stand_ins/kernel_abi.h"
#include "tests/cuda_stand_ins/machine.h"

namespace titan::stand_in {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 64 << 10;

using JumpBuffer = std::array<void*, 5>;

struct Fiber {
  enum Stop : uint8_t { kFinished, kBarrier, kShuffle };
  std::vector<char> stack = std::vector<char>(kStackBytes);
  JumpBuffer resume{};
  Stop stop = kFinished;
  unsigned bits = 0;  // in a shuffle: offered, then received
  int distance = 0;
};

std::deque<Fiber> fibers;
JumpBuffer scheduler;
ThreadState state;
const Entry* running = nullptr;
const ArgumentSlot* arguments = nullptr;

// swapcontext would make a system call at every switch.
[[noreturn, gnu::noinline]] void jump(JumpBuffer& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noinline]] void switch_stacks(JumpBuffer& from, JumpBuffer& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

void stop_at(Fiber& fiber, Fiber::Stop stop) {
  fiber.stop = stop;
  switch_stacks(fiber.resume, scheduler);
}

void fiber_main() {
  Fiber& self = fibers.back();
  while (true) {
    stop_at(self, Fiber::kFinished);
    running->run_thread(arguments);
  }
}

[[gnu::noinline]] void add_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibers.emplace_back().stack.data(), .ss_size = kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&context);
}

void barrier() { stop_at(fibers[state.thread.x], Fiber::kBarrier); }

unsigned shuffle_xor(unsigned mask, unsigned bits, int distance) {
  if (mask != ~0U) reject("a shuffle has a partial mask");
  Fiber& fiber = fibers[state.thread.x];
  fiber.bits = bits;
  fiber.distance = distance;
  stop_at(fiber, Fiber::kShuffle);
  return fiber.bits;
}

// Returns where the warp stopped.
Fiber::Stop run_warp(unsigned first) {
  const unsigned order = random_engine()() % kWarp;
  while (true) {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      state.thread.x = first + (lane ^ order);
      switch_stacks(scheduler, fibers[state.thread.x].resume);
    }
    std::array<unsigned, kWarp> offered{};
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      if (fibers[first + lane].stop != fibers[first].stop)
        reject("part of a warp misses a shuffle or barrier");
      offered.at(lane) = fibers[first + lane].bits;
    }
    if (fibers[first].stop != Fiber::kShuffle) return fibers[first].stop;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      fibers[first + lane].bits = offered.at(lane ^ fibers[first + lane].distance);
    }
  }
}

void run_block(std::vector<unsigned>& warps) {
  running->start_block(&state);
  for (size_t waiting = warps.size(); waiting > 0;) {
    std::ranges::shuffle(warps, random_engine());
    waiting =
        std::ranges::count_if(warps, [](unsigned warp) { return run_warp(warp * kWarp) == Fiber::kBarrier; });
    if (waiting != 0 && waiting != warps.size()) reject("part of a block misses a barrier");
  }
}

void run_grid(const Entry& entry, dim3 grid, unsigned threads, const std::vector<ArgumentSlot>& slots) {
  while (fibers.size() < threads) add_fiber();
  running = &entry;
  arguments = slots.data();
  state = {.block_size = {threads, 1, 1},
           .grid_size = {grid.x, grid.y, grid.z},
           .barrier = barrier,
           .shuffle_xor = shuffle_xor,
           .trap = [] { reject("a kernel trapped"); }};
  std::vector<unsigned> warps(threads / kWarp);
  std::iota(warps.begin(), warps.end(), 0);
  std::vector<unsigned> blocks(size_t{grid.x} * grid.y * grid.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random_engine());
  for (const unsigned block : blocks) {
    state.block = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    run_block(warps);
  }
}

}  // namespace
}  // namespace titan::stand_in

using namespace titan::stand_in;

// `code` is a shared library after its size.
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*jitOptions*/,
                                void** /*jitOptionsValues*/, unsigned /*numJitOptions*/,
                                cudaLibraryOption* /*libraryOptions*/, void** /*libraryOptionValues*/,
                                unsigned /*numLibraryOptions*/) {
  const auto lock = lock_machine();
  require_no_capture("loading code");
  int64_t size = 0;
  std::memcpy(&size, code, sizeof(size));
  const auto path =
      std::filesystem::temp_directory_path() / fmt::format("stand-in-{}-{}.so", getpid(), ++counters().plans);
  std::ofstream(path).write(static_cast<const char*>(code) + sizeof(size), size);
  *library = static_cast<cudaLibrary_t>(dlopen(path.c_str(), RTLD_NOW));
  std::filesystem::remove(path);
  if (*library == nullptr) reject(dlerror());
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  const auto lock = lock_machine();
  synchronize_device();
  dlclose(library);
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* pKernel, cudaLibrary_t library, const char* name) {
  *pKernel = static_cast<cudaKernel_t>(dlsym(library, fmt::format("{}_entry", name).c_str()));
  return *pKernel != nullptr ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attr*/, const void* /*func*/) { return cudaSuccess; }

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args, size_t sharedMem,
                             cudaStream_t stream) {
  require(gridDim.x > 0 && gridDim.x < 1U << 31 && gridDim.y - 1 < 65535 && gridDim.z - 1 < 65535,
          "a bad grid");
  require(blockDim.x - 1 < 1024 && blockDim.x % kWarp == 0 && blockDim.y * blockDim.z == 1 && sharedMem == 0,
          "a block is not whole warps along x with static shared memory");
  const auto* entry = static_cast<const Entry*>(func);
  std::vector<ArgumentSlot> slots(entry->parameters);
  for (int i = 0; i < entry->parameters; ++i) {
    if (entry->sizes[i] > 0) {
      std::memcpy(&slots[i], args[i], entry->sizes[i]);
    } else if (const void* pointer = *static_cast<void**>(args[i])) {
      slots[i] = reinterpret_cast<ArgumentSlot>(resolve(pointer, 0));
    }
  }
  enqueue(stream, [=] {
    run_grid(*entry, gridDim, blockDim.x, slots);
    return true;
  });
  return cudaSuccess;
}
