#include "torchtitan_cpp/backends/mpi/shared_window.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>
#include <string>
#include <string_view>
#include "torchtitan_cpp/base/file_descriptor.h"
#include "torchtitan_cpp/base/message.h"

namespace titan::mpi {
namespace {

bool shared_memory_wanted() {
  const char* setting = std::getenv("TITAN_MPI_SHARED_MEMORY");
  return setting == nullptr || std::string_view(setting) != "0";
}

struct WindowAddress {
  std::string name;
  std::string path;  // empty if there is no window

  static auto fields(auto& self) { return std::tie(self.name, self.path); }
};

// The name is checked because a rank in another PID namespace would find some other process's file at that
// path.
SharedWindow map_file(const WindowAddress& address, int64_t bytes) {
  const std::string& path = address.path;
  std::array<char, 128> target{};
  if (readlink(path.c_str(), target.data(), target.size() - 1) < 0 ||
      !std::string_view(target.data()).starts_with("/memfd:" + address.name)) {
    return nullptr;
  }
  const FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) return nullptr;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(data), Unmap{bytes}};
}

}  // namespace

void Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

SharedWindow map_shared_window(Transport& transport, int64_t bytes) {
  if (!transport.on_one_host()) return nullptr;

  std::random_device random;
  const std::string name = fmt::format("titan-{:08x}{:08x}", random(), random());
  const FileDescriptor file(transport.rank() == 0 ? memfd_create(name.c_str(), MFD_CLOEXEC) : -1);
  WindowAddress address;
  if (file && ftruncate(file.get(), bytes) == 0) {
    address = {name, fmt::format("/proc/{}/fd/{}", getpid(), file.get())};
  }
  address = unpack_message<WindowAddress>(transport.all_gather(pack_message(address)).front());

  SharedWindow window = shared_memory_wanted() ? map_file(address, bytes) : nullptr;
  if (!std::ranges::all_of(transport.all_gather(pack_message(window != nullptr)), unpack_message<bool>))
    return nullptr;
  return window;
}

}  // namespace titan::mpi
