#include "torchtitan_cpp/backends/loader/numa.h"

#include <sched.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>

#include "torchtitan_cpp/base/log.h"

namespace titan {
namespace {

// Reads a list such as "0-3,8,10-11".
cpu_set_t read_cores(const std::string& path) {
  cpu_set_t cores{};
  std::ifstream list(path);
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int core = first; core <= std::min(last, CPU_SETSIZE - 1); ++core) CPU_SET(core, &cores);
  }
  return cores;
}

}  // namespace

void bind_to_numa_node_of(std::string pci_address, const std::string& root) {
  std::ranges::transform(pci_address, pci_address.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::string device = root + "/sys/bus/pci/devices/" + pci_address;
  int node = -1;
  cpu_set_t allowed{};
  if (!(std::ifstream(device + "/numa_node") >> node) || node < 0) return;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;

  cpu_set_t near = read_cores(device + "/local_cpulist");
  CPU_AND(&near, &near, &allowed);
  if (CPU_COUNT(&near) == 0) {
    log_warning("This rank may use no core of its GPU's NUMA node, {}; start it with srun --cpu-bind=none",
                node);
    return;
  }
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    sched_setaffinity(std::stoi(thread.path().filename()), sizeof(near), &near);  // fails if it has ended
  }
  log_info("Bound to {} cores of NUMA node {}, next to the GPU", CPU_COUNT(&near), node);
}

}  // namespace titan
