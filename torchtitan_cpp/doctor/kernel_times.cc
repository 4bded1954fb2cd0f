#include "torchtitan_cpp/doctor/kernel_times.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "torchtitan_cpp/doctor/timing.h"

namespace titan {
namespace {

constexpr double kKernelSeconds = 0.005;
constexpr size_t kSlowestShown = 10;

std::string kind_of(const KernelSpec& spec, bool in_update) {
  if (const auto* grouped = std::get_if<GroupedMatmulSpec>(&spec))
    return "grouped " + kind_of(grouped->each, in_update);
  if (const auto* matmul = std::get_if<MatmulSpec>(&spec))
    return is_float8(matmul->a_dtype) ? "float8 matmul" : "matmul";
  if (std::holds_alternative<AttentionSpec>(spec)) return "attention";
  if (in_update) return "optimizer and weight casts";
  return std::holds_alternative<RowProgram>(spec) ? "pointwise, norms and loss"
                                                  : "embedding, routing and fills";
}

// By catalog entry, then by whether the update program is what launches it.
using Launches = std::map<int, std::map<bool, int64_t>>;

Launches launches_per_step(const JobPlan& plan) {
  Launches launches;
  const auto count = [&](const Program& program, bool in_update) {
    for (const Task& task : program.tasks) {
      if (std::holds_alternative<KernelSpec>(plan.catalog().at(task.entry).work))
        ++launches[task.entry][in_update];
    }
  };
  for (int64_t round = 0; round < plan.rounds(); ++round) count(plan.round_program(round, false), false);
  count(plan.update_program(), true);
  return launches;
}

void add(KernelTime& sum, const KernelTime& time) {
  sum.launches += time.launches;
  sum.flops += time.flops;
  sum.seconds += time.seconds;
}

}  // namespace

std::vector<KernelTime> time_kernels(const JobPlan& plan, Device& device, const CompileOptions& compile) {
  const Launches launches = launches_per_step(plan);
  std::vector<KernelRequest> requests;
  for (const auto& [index, counts] : launches) {
    const CatalogEntry& entry = plan.catalog().at(index);
    requests.push_back({std::get<KernelSpec>(entry.work), entry.name, entry.jit});
  }
  CompileReport compiled;
  const std::vector<std::unique_ptr<Kernel>> kernels = device.prepare(requests, compile, compiled);

  KernelTimer timer(device);
  std::vector<KernelTime> times;
  for (size_t i = 0; const auto& [index, counts] : launches) {
    const KernelSpec& spec = requests[i].spec;
    const std::string name =
        std::holds_alternative<RowProgram>(spec)
            ? fmt::format("{} -> {}", requests[i].name, describe(signature_of(spec).outputs.at(0)))
            : describe(spec);
    const double seconds = timer.seconds(*kernels[i++], spec, kKernelSeconds);
    for (const auto& [in_update, count] : counts) {
      const auto times_over = static_cast<double>(count);
      times.push_back(
          {kind_of(spec, in_update), name, count, times_over * flops_of(spec), times_over * seconds});
    }
  }
  std::ranges::sort(times, std::greater{}, &KernelTime::seconds);
  return times;
}

void report_kernel_times(const std::vector<KernelTime>& times, Findings& findings) {
  KernelTime total;
  std::map<std::string, KernelTime> by_kind;
  for (const KernelTime& time : times) {
    add(total, time);
    add(by_kind[time.kind], time);
  }
  const auto row = [&](const KernelTime& time, std::string_view label) {
    const std::string rate = time.flops > 0 ? fmt::format("{:.4g}", time.flops / time.seconds / 1e12) : "";
    findings.note(fmt::format("{:10.2f} {:5.1f}% {:9} {:>10}  {}", 1e3 * time.seconds,
                              100 * time.seconds / total.seconds, time.launches, rate, label));
  };
  findings.heading(
      "Time per kernel class (each distinct kernel timed in isolation, times its launches in a step)");
  findings.note(fmt::format("{:>10} {:>6} {:>9} {:>10}", "ms", "share", "launches", "TFLOP/s"));
  for (const auto& [kind, sum] : by_kind) row(sum, kind);
  row(total, "all");
  findings.heading("The slowest kernels");
  for (const KernelTime& time : std::span(times).first(std::min(times.size(), kSlowestShown)))
    row(time, time.name);
}

}  // namespace titan
