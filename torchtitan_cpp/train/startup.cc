#include "torchtitan_cpp/train/startup.h"

#include <algorithm>
#include <filesystem>

#include "torchtitan_cpp/train/agreement.h"

namespace titan {

JobConfig fetch_models(const JobConfig& config, std::optional<ModelPart> weights, ProcessGroup& world) {
  JobConfig located = config;
  on_first_rank(world, [&] { located = locate_models(config, weights); });
  for (std::string* path :
       {&located.model.config_path, &located.model.tokenizer_path, &located.checkpoint.initial_load_path}) {
    const std::string first_ranks = world.all_gather(*path).front();
    if (is_hub_id(*path) && std::filesystem::exists(first_ranks)) *path = first_ranks;
  }
  agree_patiently(world, [&] { located = locate_models(located, weights); });
  return located;
}

std::unique_ptr<Device> open_job_device(const JobConfig& config, const DeviceOpener& open_device,
                                        ProcessGroup& world) {
  std::unique_ptr<Device> device;
  agree(world, [&] {
    device = open_device(config.job.device, {.local_rank = world.local_rank(),
                                             .local_size = world.local_size(),
                                             .deterministic = config.debug.is_deterministic(),
                                             .emulate_float8 = config.float8.emulate});
    device->set_timeout(static_cast<double>(config.comm.init_timeout_seconds));
  });
  // Each host chooses for itself.
  const std::vector<std::string> kinds =
      world.all_gather(device->info().kind == DeviceKind::kCuda ? "a GPU" : "the CPU");
  const auto other = std::ranges::find_if(kinds, [&](const std::string& each) { return each != kinds[0]; });
  if (other == kinds.end()) return device;
  throw SharedFailure(fmt::format("rank 0 runs on {} but rank {} on {}; set job.device = \"cuda\" to see why",
                                  kinds[0], other - kinds.begin(), *other),
                      true);
}

DeviceInfo planning_info(const Device& device, ProcessGroup& world) {
  DeviceInfo info = device.info();
  info.capability = static_cast<int>(-largest_over_ranks(world, -info.capability));
  return info;
}

}  // namespace titan
