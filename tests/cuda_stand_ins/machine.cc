// Settings, counters, the device's description, and memory.
#include "tests/cuda_stand_ins/machine.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

namespace titan::stand_in {
namespace {

constexpr uintptr_t kDeviceBit = uintptr_t{1} << 55;  // beyond any process's address space
constexpr size_t kAlignment = 256;

int from_environment(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : static_cast<int>(std::strtol(value, nullptr, 10));
}

size_t capacity() { return static_cast<size_t>(settings().memory_mib) << 20; }

struct ReportedCounters : Counters {
  ~ReportedCounters() {
    const char* path = std::getenv("STAND_IN_REPORT");
    if (path == nullptr) return;
    std::ofstream(path, std::ios::app) << fmt::format(
        R"({{"waits": {}, "allocations": {}, "plans": {}, "launches": {}, "float8_products": {}, )"
        R"("cudnn_launches": {}, "graph_launches": {}, "timestamps": {}}}{})",
        waits, allocations, plans, launches, float8_products, cudnn_launches, graph_launches, timestamps,
        '\n');
  }
};

// Sizes by address.
class Allocations {
 public:
  void* allocate(size_t bytes, uintptr_t tag) {
    require_no_capture("allocating");
    ++counters().allocations;
    void* memory = nullptr;
    require(posix_memalign(&memory, kAlignment, bytes) == 0, "the host is out of memory");
    poison(static_cast<std::byte*>(memory), static_cast<int64_t>(bytes));
    const uintptr_t address = reinterpret_cast<uintptr_t>(memory) | tag;
    sizes_[address] = bytes;
    return reinterpret_cast<void*>(address);
  }

  void release(void* pointer) {
    synchronize_device();
    ++counters().allocations;
    require(sizes_.erase(reinterpret_cast<uintptr_t>(pointer)) == 1, "freeing what was not allocated");
    std::free(untagged(pointer));
  }

  std::byte* find(const void* pointer, size_t bytes) const {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    auto found = sizes_.upper_bound(address);
    if (found == sizes_.begin()) return nullptr;
    --found;
    return address + bytes <= found->first + found->second ? untagged(pointer) : nullptr;
  }

  size_t total() const {
    size_t sum = 0;
    for (const auto& [address, bytes] : sizes_) sum += bytes;
    return sum;
  }

 private:
  static std::byte* untagged(const void* pointer) {
    return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(pointer) & ~kDeviceBit);
  }

  std::map<uintptr_t, size_t> sizes_;
};

Allocations device_memory;
Allocations pinned_memory;

std::byte* resolve_pinned(const void* host, size_t bytes) {
  std::byte* memory = pinned_memory.find(host, bytes);
  require(memory != nullptr, "an asynchronous copy needs pinned host memory");
  return memory;
}

}  // namespace

Settings& settings() {
  static Settings current{
      .capability = from_environment("STAND_IN_CAPABILITY", 90),
      .driver_version = from_environment("STAND_IN_DRIVER_VERSION", Settings().driver_version),
      .nccl_version = from_environment("STAND_IN_NCCL_VERSION", 0),
      .memory_mib = from_environment("STAND_IN_MEMORY_MIB", Settings().memory_mib),
      .cublas_version = from_environment("STAND_IN_CUBLAS_VERSION", Settings().cublas_version),
      .sanitize = from_environment("STAND_IN_SANITIZE", 0) != 0,
      .every_architecture = from_environment("STAND_IN_EVERY_ARCHITECTURE", 0) != 0};
  return current;
}

Counters& counters() {
  static ReportedCounters current;
  return current;
}

std::mt19937& random_engine() {
  static std::mt19937 engine(from_environment("STAND_IN_SEED", 1));
  return engine;
}

void reseed(uint32_t seed) {
  const auto lock = lock_machine();
  random_engine().seed(seed);
}

void reject(std::string_view rule) {
  fmt::print(stderr, "stand-in rejects: {}\n", rule);
  std::_Exit(EXIT_FAILURE);
}

std::unique_lock<std::recursive_mutex> lock_machine() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

std::byte* resolve(const void* device, int64_t bytes, int64_t alignment) {
  const auto lock = lock_machine();
  std::byte* memory = device_memory.find(device, bytes);
  require(memory != nullptr, "{} bytes at {} are not device memory", bytes, device);
  require(reinterpret_cast<uintptr_t>(device) % alignment == 0, "{} is not aligned to {} bytes", device,
          alignment);
  return memory;
}

void poison(std::byte* memory, int64_t bytes) { std::memset(memory, 0xff, bytes); }

}  // namespace titan::stand_in

using namespace titan::stand_in;

cudaError_t cudaSetDevice(int device) {
  return device < from_environment("STAND_IN_GPUS", 1) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = settings().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {.name = "CUDA stand-in"};
  prop->major = settings().capability / 10;
  prop->minor = settings().capability % 10;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = lock_machine();
  *total = capacity();
  *free = capacity() - device_memory.total();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  const auto lock = lock_machine();
  if (device_memory.total() + size > capacity()) return cudaErrorMemoryAllocation;
  *devPtr = device_memory.allocate(size, kDeviceBit);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  const auto lock = lock_machine();
  *pHost = pinned_memory.allocate(size, 0);
  return cudaSuccess;
}

cudaError_t cudaFree(void* devPtr) {
  const auto lock = lock_machine();
  device_memory.release(devPtr);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* ptr) {
  const auto lock = lock_machine();
  pinned_memory.release(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto lock = lock_machine();
  const auto bytes = static_cast<int64_t>(count);
  std::byte* to = kind == cudaMemcpyDeviceToHost ? resolve_pinned(dst, count) : resolve(dst, bytes);
  const std::byte* from = kind == cudaMemcpyHostToDevice ? resolve_pinned(src, count) : resolve(src, bytes);
  enqueue(stream, [=] {
    std::memcpy(to, from, count);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  enqueue(stream, [=, to = resolve(devPtr, static_cast<int64_t>(count))] {
    std::memset(to, value, count);
    return true;
  });
  return cudaSuccess;
}
