// A profiler, as NVTX sees one: named in NVTX_INJECTION64_PATH, it is loaded by the real NVTX. It prints each
// range as "nvtx PID push NAME" and "nvtx PID pop".
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <cstdio>

namespace {

int print_push(const char* name) { return std::printf("nvtx %d push %s\n", getpid(), name); }
int print_pop() { return std::printf("nvtx %d pop\n", getpid()); }

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) == 0) return 0;
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(&print_push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(&print_pop);
  return 1;
}
