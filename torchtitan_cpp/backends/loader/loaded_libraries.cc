#include "torchtitan_cpp/backends/loader/loaded_libraries.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <array>
#include <filesystem>
#include <memory>

namespace titan {
namespace {

std::string dotted(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// Each of these calls a library's version function, and repeats its prototype because the build may lack the
// vendor's header.
std::string cuda_version(void* function) {
  int version = 0;
  if (reinterpret_cast<int (*)(int*)>(function)(&version) != 0) return "unknown";
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

std::string returned_version(void* function) { return dotted(reinterpret_cast<size_t (*)()>(function)()); }

std::string nccl_version(void* function) {
  int version = 0;
  return reinterpret_cast<int (*)(int*)>(function)(&version) == 0 ? dotted(version) : "unknown";
}

std::string nvrtc_version(void* function) {
  int major = 0;
  int minor = 0;
  if (reinterpret_cast<int (*)(int*, int*)>(function)(&major, &minor) != 0) return "unknown";
  return fmt::format("{}.{}", major, minor);
}

std::string mpi_version(void* function) {
  std::string text(1 << 14, '\0');  // MPICH's limit, the larger, is 8192
  int length = 0;
  if (reinterpret_cast<int (*)(char*, int*)>(function)(text.data(), &length) != 0) return "unknown";
  return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
}

std::string dnnl_version(void* function) {
  const int* parts = reinterpret_cast<const int* (*)()>(function)();
  return fmt::format("{}.{}.{}", parts[0], parts[1], parts[2]);
}

struct KnownLibrary {
  const char* name;
  const char* file_prefix;
  const char* function;
  std::string (*version)(void*);
};

constexpr std::array<KnownLibrary, 8> kKnown = {{
    {"driver", "libcuda.so", "cuDriverGetVersion", cuda_version},
    {"runtime", "libcudart.so", "cudaRuntimeGetVersion", cuda_version},
    {"cuBLASLt", "libcublasLt.so", "cublasLtGetVersion", returned_version},
    {"cuDNN", "libcudnn.so", "cudnnGetVersion", returned_version},
    {"NCCL", "libnccl.so", "ncclGetVersion", nccl_version},
    {"NVRTC", "libnvrtc.so", "nvrtcVersion", nvrtc_version},
    {"MPI", "libmpi", "MPI_Get_library_version", mpi_version},
    {"oneDNN", "libdnnl.so", "dnnl_version", dnnl_version},
}};

std::vector<std::filesystem::path> loaded_files() {
  std::vector<std::filesystem::path> files;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* list) {
        static_cast<decltype(files)*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &files);
  return files;
}

}  // namespace

std::vector<LoadedLibrary> loaded_libraries() {
  const std::vector<std::filesystem::path> files = loaded_files();
  std::vector<LoadedLibrary> found;
  for (const KnownLibrary& known : kKnown) {
    for (const std::filesystem::path& file : files) {
      if (!file.filename().string().starts_with(known.file_prefix)) continue;
      const std::unique_ptr<void, int (*)(void*)> library(dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD),
                                                          dlclose);
      void* function = library ? dlsym(library.get(), known.function) : nullptr;
      if (function == nullptr) continue;
      // The real file's name has the full version, which for the driver is its release.
      found.push_back({known.name, known.version(function), std::filesystem::weakly_canonical(file)});
      break;
    }
  }
  return found;
}

}  // namespace titan
