#include "torchtitan_cpp/backends/cpu/rows/row_kernels.h"

#include <utility>

#include "torchtitan_cpp/backends/cpu/rows/compiled_passes.h"
#include "torchtitan_cpp/backends/cpu/rows/interpreter.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan::cpu {
namespace {

// Empty after falling back.
std::vector<std::unique_ptr<PassRunner>> compile_or_fall_back(std::span<const NamedPlan> plans,
                                                              const CompileOptions& options,
                                                              CompileReport& report) {
  try {
    return compile_passes(plans, options, report);
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    if (!options.fall_back) {
      fail("{}\nName a working g++ or clang++ in CXX, or set compile.fall_back to interpret the kernels.",
           error.what());
    }
    log_warning("{}\nInterpreting the kernels instead, as compile.fall_back allows.", error.what());
    return {};
  }
}

}  // namespace

std::vector<std::unique_ptr<Kernel>> prepare_row_kernels(std::span<const KernelRequest> requests,
                                                         const CompileOptions& options,
                                                         CompileReport& report) {
  std::vector<NamedPlan> to_generate;
  for (const KernelRequest& request : requests) {
    if (request.jit) to_generate.push_back({request.name, plan_rows(std::get<RowProgram>(request.spec))});
  }
  std::vector<std::unique_ptr<PassRunner>> compiled = compile_or_fall_back(to_generate, options, report);

  std::vector<std::unique_ptr<Kernel>> kernels;
  auto next = compiled.begin();
  for (const KernelRequest& request : requests) {
    RowPlan plan = plan_rows(std::get<RowProgram>(request.spec));
    std::unique_ptr<PassRunner> passes =
        request.jit && next != compiled.end() ? std::move(*next++) : interpret_passes(plan);
    kernels.push_back(make_row_kernel(std::move(plan), std::move(passes)));
  }
  return kernels;
}

}  // namespace titan::cpu
