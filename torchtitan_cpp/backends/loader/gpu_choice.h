// Which GPU a rank takes, from what the driver and the environment say.
#pragma once

#include <string>

#include "torchtitan_cpp/device/device.h"

namespace titan {

struct GpuProbe {
  int count = 0;
  std::string why_none;
  bool is_unusable = false;  // as opposed to a machine that simply has no GPU, or hides them
};

// Asks NVIDIA's driver, and loads no other CUDA library.
GpuProbe probe_gpus();

bool slurm_gave_gpus();

// The rank's GPU among `visible` ones. Refuses if ranks would have to share.
int choose_gpu(int visible, const DeviceOptions& options);

// Such as "0000:1B:00.0"; empty if the driver does not say. Call it after probe_gpus().
std::string pci_address_of(int gpu);

}  // namespace titan
