#include "torchtitan_cpp/backends/cuda/module.h"

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <map>
#include <thread>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/in_parallel.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/compile/kernel_cache.h"

namespace titan::cuda {
namespace {

constexpr unsigned kMostCompilerThreads = 16;
constexpr int64_t kMostBlocks = 1 << 16;

void check_nvrtc(nvrtcResult status, std::string_view call) {
  if (status != NVRTC_SUCCESS) fail("{} failed: {}", call, nvrtcGetErrorString(status));
}

// Fused multiply-adds would make a value depend on the kernel that computes it.
std::vector<std::string> options_for(int capability) {
  return {fmt::format("--gpu-architecture=sm_{}{}", capability, capability == 90 ? "a" : ""), "--std=c++17",
          "--fmad=false"};
}

std::string log_of(nvrtcProgram program) {
  size_t size = 0;
  check_nvrtc(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
  std::string log(size, '\0');
  check_nvrtc(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
  if (!log.empty()) log.pop_back();  // the terminator
  return log;
}

std::string cache_key(const Source& source, int capability) {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor), "nvrtcVersion");
  return fmt::format("nvrtc {}.{} {}\n{}", major, minor, fmt::join(options_for(capability), " "),
                     source.text);
}

// Kernels that differ only in shape share a name.
void dump(std::span<const Source> sources, const std::string& folder) {
  create_folder(folder);
  std::map<std::string, int> uses;
  for (const Source& source : sources) {
    const int use = ++uses[source.name];
    const std::string stem = use == 1 ? source.name : fmt::format("{}-{}", source.name, use);
    write_file_atomically(fmt::format("{}/{}.cu", folder, stem), source.text);
  }
}

}  // namespace

std::string compile(const Source& source, int capability) {
  nvrtcProgram program = nullptr;
  check_nvrtc(
      nvrtcCreateProgram(&program, source.text.c_str(), (source.name + ".cu").c_str(), 0, nullptr, nullptr),
      "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, &nvrtcDestroyProgram);

  const std::vector<std::string> options = options_for(capability);
  std::vector<const char*> words(options.size());
  std::ranges::transform(options, words.begin(), &std::string::c_str);
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  if (status != NVRTC_SUCCESS) {
    fail("NVRTC could not compile {} with {}: {}\n{}", source.name, fmt::join(options, " "),
         nvrtcGetErrorString(status), log_of(program));
  }
  size_t size = 0;
  check_nvrtc(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  check(size > 0, "NVRTC made no machine code for {}", source.name);
  std::string cubin(size, '\0');
  check_nvrtc(nvrtcGetCUBIN(program, cubin.data()), "nvrtcGetCUBIN");
  return cubin;
}

std::vector<std::string> compile_cached(std::span<const Source> sources, const Gpu& gpu,
                                        const CompileOptions& options, CompileReport& report) {
  if (!options.dump_dir.empty()) dump(sources, options.dump_dir);
  const KernelCache cache(options.cache_dir);
  std::vector<std::string> cubins(sources.size());
  // The ranks of a host start at different sources, so they share the work instead of queueing for it.
  const size_t first = sources.size() * gpu.options().local_rank / gpu.options().local_size;
  std::vector<CompileReport> counts(sources.size());
  const auto fetch = [&](size_t turn) {
    const size_t i = (first + turn) % sources.size();
    const auto build = [&] { return compile(sources[i], gpu.capability()); };
    cubins[i] =
        read_file(cache.find_or_build(cache_key(sources[i], gpu.capability()), ".cubin", build, counts[i]));
  };
  in_parallel(
      sources.size(), fetch,
      std::clamp(std::thread::hardware_concurrency() / gpu.options().local_size, 1U, kMostCompilerThreads));
  for (const CompileReport& each : counts) {
    report.cache_hits += each.cache_hits;
    report.cache_misses += each.cache_misses;
  }
  return cubins;
}

void Function::launch(cudaStream_t stream, dim3 grid, unsigned block, void** values) const {
  check_cuda(cudaLaunchKernel(static_cast<const void*>(kernel_), grid, dim3(block), values, 0, stream),
             name_);
}

int64_t blocks_for(int64_t items) { return std::min(ceil_div(items, Function::kBlockThreads), kMostBlocks); }

Module::Module(Gpu& gpu, std::string cubin) : gpu_(gpu), cubin_(std::move(cubin)) {
  check_cuda(cudaLibraryLoadData(&library_, cubin_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
             "cudaLibraryLoadData");
}

Module::~Module() {
  gpu_.drain();
  cudaLibraryUnload(library_);
}

Function Module::find(const std::string& name) const {
  cudaKernel_t kernel = nullptr;
  check_cuda(cudaLibraryGetKernel(&kernel, library_, name.c_str()), "finding " + name);
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, static_cast<const void*>(kernel)), "loading " + name);
  return {kernel, name};
}

}  // namespace titan::cuda
