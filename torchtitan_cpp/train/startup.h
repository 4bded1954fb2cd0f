// The first things that the ranks of any job do together. Each call is collective.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/train/job_model.h"

namespace titan {

using DeviceOpener = std::function<std::unique_ptr<Device>(std::string_view choice, const DeviceOptions&)>;

// locate_models(). Rank 0 downloads, and the others ask the hub only if they do not share its cache.
JobConfig fetch_models(const JobConfig& config, std::optional<ModelPart> weights, ProcessGroup& world);

// Refuses a mix of CPUs and GPUs.
std::unique_ptr<Device> open_job_device(const JobConfig& config, const DeviceOpener& open_device,
                                        ProcessGroup& world);

// What the programs are built for. They must be alike on a mix of GPUs.
DeviceInfo planning_info(const Device& device, ProcessGroup& world);

}  // namespace titan
