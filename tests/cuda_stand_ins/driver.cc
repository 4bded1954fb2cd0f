// A libcuda.so.1 with only what the loader asks: STAND_IN_GPUS GPUs, or the error STAND_IN_DRIVER_ERROR. It
// also pretends to load the kernels that the real cuDNN compiles when it builds a plan ahead of time.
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

CUresult cuGetErrorString(CUresult /*error*/, const char** pStr) {
  *pStr = "an error of the driver's stand-in";
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* /*code*/, CUjit_option* /*jitOptions*/,
                           void** /*jitOptionsValues*/, unsigned /*numJitOptions*/,
                           CUlibraryOption* /*libraryOptions*/, void** /*libraryOptionValues*/,
                           unsigned /*numLibraryOptions*/) {
  static char handle;
  *library = reinterpret_cast<CUlibrary>(&handle);
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* pKernel, CUlibrary library, const char* /*name*/) {
  *pKernel = reinterpret_cast<CUkernel>(library);
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary /*library*/) { return CUDA_SUCCESS; }
