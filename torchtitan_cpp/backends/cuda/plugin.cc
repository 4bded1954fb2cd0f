#include "torchtitan_cpp/backends/cuda/cuda_device.h"
#include "torchtitan_cpp/backends/loader/cuda_plugin.h"

titan::Device* titan_create_cuda_device(int gpu, const titan::DeviceOptions& options, titan::LogWriter log) {
  titan::forward_log(log);
  return titan::cuda::create_device(gpu, options).release();
}
