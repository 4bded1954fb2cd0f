#include "torchtitan_cpp/backends/mpi/bridges.h"

#include <fmt/ranges.h>
#include <mpi.h>
#include <net/if.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

namespace titan::mpi {
namespace {

// Open MPI takes each as the start of a name.
constexpr std::array<std::string_view, 5> kBridges = {"docker", "virbr", "br-", "podman", "cni"};
constexpr std::string_view kUsuallyExcluded = "127.0.0.1/8,sppp";

bool has_bridge() {
  struct if_nameindex* interfaces = if_nameindex();
  if (interfaces == nullptr) return false;
  bool found = false;
  for (const struct if_nameindex* each = interfaces; each->if_name != nullptr; ++each) {
    const std::string_view name = each->if_name;
    found = found ||
            std::ranges::any_of(kBridges, [&](std::string_view bridge) { return name.starts_with(bridge); });
  }
  if_freenameindex(interfaces);
  return found;
}

bool runs_on_one_host() {
  const char* all = std::getenv("OMPI_COMM_WORLD_SIZE");
  const char* here = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  return all != nullptr && here != nullptr && std::string_view(all) == here;
}

// Empty if this MPI has no such setting.
std::optional<std::string> read_setting(const char* name) {
  int index = 0;
  int length = 0;
  MPI_T_cvar_handle handle = MPI_T_CVAR_HANDLE_NULL;
  if (MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS ||
      MPI_T_cvar_handle_alloc(index, nullptr, &handle, &length) != MPI_SUCCESS) {
    return std::nullopt;
  }
  std::string value(length + 1, '\0');
  if (MPI_T_cvar_read(handle, value.data()) != MPI_SUCCESS) return std::nullopt;
  return value.substr(0, value.find('\0'));
}

// Asked in a child, since a process that has read its settings no longer sees the environment change.
bool has_default_interfaces() {
  const pid_t child = fork();
  if (child == 0) {
    int threading = 0;
    const bool is_default = MPI_T_init_thread(MPI_THREAD_SINGLE, &threading) == MPI_SUCCESS &&
                            read_setting("btl_tcp_if_include") == "" &&
                            read_setting("btl_tcp_if_exclude") == kUsuallyExcluded;
    _exit(is_default ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

void avoid_container_bridges() {
  if (runs_on_one_host() || !has_bridge() || !has_default_interfaces()) return;
  setenv("OMPI_MCA_btl_tcp_if_exclude",
         fmt::format("{},{}", kUsuallyExcluded, fmt::join(kBridges, ",")).c_str(), 1);
}

}  // namespace titan::mpi
