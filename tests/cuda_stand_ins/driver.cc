// A libcuda.so.1 with only what the loader asks: STAND_IN_GPUS GPUs, or the error STAND_IN_DRIVER_ERROR.
#include <cuda.h>

#include <cstdlib>

namespace {

int from_environment(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : static_cast<int>(std::strtol(value, nullptr, 10));
}

}  // namespace

CUresult cuInit(unsigned /*Flags*/) {
  if (from_environment("STAND_IN_GPUS", 1) == 0) return CUDA_ERROR_NO_DEVICE;
  return static_cast<CUresult>(from_environment("STAND_IN_DRIVER_ERROR", CUDA_SUCCESS));
}

CUresult cuDeviceGetCount(int* count) {
  *count = from_environment("STAND_IN_GPUS", 1);
  return CUDA_SUCCESS;
}
