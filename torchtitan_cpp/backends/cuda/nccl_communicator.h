#pragma once

#include "torchtitan_cpp/backends/cuda/module.h"

namespace titan::cuda {

// Before the process's first NCCL call.
void configure_nccl(const DeviceOptions& options);

// Before the first communicator. Refuses a setup that could deadlock, and warns of a slow one.
void check_nccl_setup();
void warn_if_graphs_serialise_collectives();

// Collective over `group`. `float_order` is float_order.cu's kernel.
std::unique_ptr<Communicator> connect_nccl(Gpu& gpu, ProcessGroup& group, Function float_order);

}  // namespace titan::cuda
