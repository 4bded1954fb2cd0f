// Compiles each source twice: with the real NVRTC, which must accept it and spill no registers, and for the
// host. The host library takes the cubin's place, in the kernel cache too.
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "tests/cuda_stand_ins/machine.h"
#include "torchtitan_cpp/base/files.h"

struct _nvrtcProgram {
  std::string name;
  std::string source;
  std::string log;
  std::string cubin;
};

namespace titan::stand_in {
namespace {

void* real_symbol(const char* name) {
  static void* const library = dlopen(REAL_NVRTC, RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, "{} does not load", REAL_NVRTC);
  return dlsym(library, name);
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))

nvrtcResult compile_for_gpu(_nvrtcProgram& program, std::vector<const char*> options) {
  options.insert(options.end(), {"--ptxas-options=--warn-on-spills", "--ptxas-options=--warning-as-error"});
  nvrtcProgram real = nullptr;
  REAL(nvrtcCreateProgram)(&real, program.source.c_str(), program.name.c_str(), 0, nullptr, nullptr);
  const nvrtcResult status =
      REAL(nvrtcCompileProgram)(real, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  REAL(nvrtcGetProgramLogSize)(real, &size);
  program.log.resize(size - 1);
  REAL(nvrtcGetProgramLog)(real, program.log.data());
  REAL(nvrtcGetCUBINSize)(real, &size);
  require(status != NVRTC_SUCCESS || size > 0, "these options give no cubin");
  REAL(nvrtcDestroyProgram)(&real);
  return status;
}

// Puts a declaration and an Entry before each kernel, on the same line.
std::string with_entries(std::string source) {
  constexpr std::string_view kStart = "extern \"C\" __global__";
  for (size_t at = source.rfind(kStart); at != std::string::npos;
       at = at == 0 ? std::string::npos : source.rfind(kStart, at - 1)) {
    const std::string head = source.substr(at, source.find('{', at) - at);
    const size_t name_end = head.rfind('(');
    const size_t name_start = head.rfind(' ', name_end) + 1;
    source.insert(at, fmt::format("{0}; extern \"C\" const ::titan::stand_in::Entry {1}_entry = "
                                  "::titan::stand_in::EntryOf<{1}>::kEntry; ",
                                  head, head.substr(name_start, name_end - name_start)));
  }
  return source;
}

std::string host_options() {
  return std::string(
             "-std=c++17 -Og -w -ffp-contract=off -fno-strict-aliasing -fno-exceptions -fno-gnu-unique "
             "-fPIC -shared -nostdlib -Wl,-Bsymbolic -pipe") +
         (settings().sanitize ? " -fsanitize=address,alignment,bounds,shift,signed-integer-overflow "
                                "-fsanitize-undefined-trap-on-error"
                              : "");
}

void compile_for_host(_nvrtcProgram& program) {
  static std::atomic<int> count = 0;
  const std::string stem =
      std::filesystem::temp_directory_path() / fmt::format("stand-in-{}-source{}", getpid(), count++);
  std::ofstream(stem + ".cc") << with_entries(program.source);
  const std::string command =
      fmt::format("'{0}' {1} -include '{2}/thread_layer.inc' '{3}.cc' -o '{3}.so' -lm", HOST_COMPILER,
                  host_options(), STAND_IN_FOLDER, stem);
  require(std::system(command.c_str()) == 0, "{} does not compile for the host", program.name);
  const std::string library = read_file(stem + ".so");
  const auto size = static_cast<int64_t>(library.size());
  program.cubin = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + library;
  for (const char* extension : {".cc", ".so"}) std::filesystem::remove(stem + extension);
}

}  // namespace
}  // namespace titan::stand_in

using namespace titan::stand_in;

// The version is part of the kernel cache's key, so it stands for all that a host library depends on.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  static const std::string layer = titan::read_file(STAND_IN_FOLDER "/thread_layer.inc") +
                                   titan::read_file(STAND_IN_FOLDER "/kernel_abi.h");
  *major = settings().every_architecture ? -2 : -1;
  *minor = static_cast<int>(std::hash<std::string>()(layer + host_options()));
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* prog, const char* src, const char* name, int /*numHeaders*/,
                               const char* const* /*headers*/, const char* const* /*includeNames*/) {
  const auto lock = lock_machine();
  ++counters().plans;
  *prog = new _nvrtcProgram{name, src};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* prog) {
  delete *prog;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char* const* options) {
  std::vector<const char*> given(options, options + numOptions);
  const std::string own = fmt::format("--gpu-architecture=sm_{}", settings().capability);
  require(std::string_view(given.at(0)).starts_with(own), "the first option is not {}", own);
  std::vector<const char*> targets = {given[0]};
  if (settings().every_architecture) targets = {"-arch=sm_80", "-arch=sm_89", "-arch=sm_90a", "-arch=sm_100"};
  for (const char* target : targets) {
    given[0] = target;
    const nvrtcResult status = compile_for_gpu(*prog, given);
    if (status != NVRTC_SUCCESS) return status;
  }
  compile_for_host(*prog);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t* logSizeRet) {
  *logSizeRet = prog->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char* log) {
  std::memcpy(log, prog->log.c_str(), prog->log.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t* cubinSizeRet) {
  *cubinSizeRet = prog->cubin.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) {
  prog->cubin.copy(cubin, prog->cubin.size());
  return NVRTC_SUCCESS;
}
