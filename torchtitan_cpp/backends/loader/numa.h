// Keeping a rank on the cores next to its GPU. Linux then takes its memory, pinned buffers too, from there.
#pragma once

#include <string>

namespace titan {

// Restricts every thread of the process to those of its cores that are on the NUMA node of the PCI device,
// such as "0000:1B:00.0". Changes nothing if the node is unknown, or has none of them. /sys is looked for
// under `root`.
void bind_to_numa_node_of(std::string pci_address, const std::string& root = "");

}  // namespace titan
