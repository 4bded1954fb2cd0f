// The one table of GPUs' peak rates, which MFU and the planner's profiles both refer to.
#pragma once

#include <array>
#include <string_view>

namespace titan {

// Dense bfloat16 FLOP/s, by the driver's name for the GPU; 0 for any other. NVIDIA's data sheets give twice
// these figures "with sparsity".
constexpr double peak_flops_of(std::string_view name) {
  struct GpuModel {
    std::string_view prefix;
    double teraflops;
  };
  // The first match counts.
  constexpr std::array<GpuModel, 10> kModels = {{{"NVIDIA A100", 312},
                                                 {"NVIDIA L40S", 362},
                                                 {"NVIDIA H100 PCIe", 756},
                                                 {"NVIDIA H100 NVL", 835},
                                                 {"NVIDIA H100", 989},
                                                 {"NVIDIA H200 NVL", 835},
                                                 {"NVIDIA H200", 989},
                                                 {"NVIDIA GH200", 989},
                                                 {"NVIDIA B200", 2250},
                                                 {"NVIDIA GB200", 2500}}};
  if (name.find("MIG") != std::string_view::npos) return 0;  // a slice of a GPU
  for (const GpuModel& model : kModels) {
    if (name.starts_with(model.prefix)) return model.teraflops * 1e12;
  }
  return 0;
}

}  // namespace titan
