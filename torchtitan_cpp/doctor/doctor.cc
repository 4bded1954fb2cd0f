#include "torchtitan_cpp/doctor/doctor.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/loader/loaded_libraries.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/compile/cuda_choice.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/doctor/check_operations.h"

namespace titan {
namespace {

std::string host_name() {
  utsname system{};
  return uname(&system) == 0 ? system.nodename : "an unknown host";
}

bool is_float8_matmul(const OperationCase& operation) {
  const MatmulSpec* matmul = product_of(operation.spec);
  return matmul != nullptr && is_float8(matmul->a_dtype);
}

// Adds every rank's faults to the findings, and says whether there were none.
bool share_faults(ProcessGroup& world, const std::vector<std::string>& faults, Findings& findings) {
  const std::vector<Remark> remarks = gather_remarks(world, faults);
  for (const Remark& remark : remarks)
    findings.fault(fmt::format("on {}: {}", describe_ranks(remark.ranks), remark.text));
  return remarks.empty();
}

}  // namespace

ExpectedWarningsHidden::ExpectedWarningsHidden(const KernelSpec& spec) {
  const auto* attention = std::get_if<AttentionSpec>(&spec);
  const auto* grouped = std::get_if<GroupedMatmulSpec>(&spec);
  if ((attention != nullptr && attention->dtype == DType::kFloat32) ||
      (grouped != nullptr && !why_not_cublas(*grouped, {}).empty()))
    forward_log([](Severity, std::string_view) {});
}

ExpectedWarningsHidden::~ExpectedWarningsHidden() { forward_log(nullptr); }

std::vector<OperationCase> quick_operation_cases() {
  std::vector<OperationCase> cases = operation_cases();
  std::erase_if(cases, [](const OperationCase& operation) {
    const auto* attention = std::get_if<AttentionSpec>(&operation.spec);
    return attention != nullptr && attention->head_dim != 64 && attention->head_dim != 128;  // the usual ones
  });
  return cases;
}

void report_setup(const Device& device, ProcessGroup& world, Findings& findings) {
  findings.heading("Versions");
  std::vector<std::string> libraries;
  for (const LoadedLibrary& library : loaded_libraries())
    libraries.push_back(fmt::format("{:<9} {:<16} {}", library.name, library.version, library.path));
  bool all_agree = true;
  for (const Remark& remark : gather_remarks(world, libraries)) {
    const bool everywhere = std::ssize(remark.ranks) == world.size();
    findings.note(everywhere ? remark.text
                             : fmt::format("{} (on {})", remark.text, describe_ranks(remark.ranks)));
    all_agree = all_agree && everywhere;
  }
  if (!all_agree) findings.warn("the ranks have loaded different libraries");

  findings.heading("Devices");
  const DeviceInfo info = device.info();
  const std::vector<int64_t> free = gather_values(world, info.available_bytes);
  for (const Remark& remark : gather_remarks(world, {fmt::format("{} on {}", info.name, host_name())})) {
    int64_t least = free[remark.ranks.front()];
    for (const int rank : remark.ranks) least = std::min(least, free[rank]);
    findings.note(fmt::format("{}: {}, with at least {} to use", describe_ranks(remark.ranks), remark.text,
                              format_bytes(least)));
  }
}

void report_operations(Device& device, ProcessGroup& world, std::vector<OperationCase> cases,
                       const CompileOptions& compile, Findings& findings) {
  findings.heading("Operations");
  const DeviceInfo info = device.info();
  const bool on_cpu = info.kind == DeviceKind::kCpu;
  const size_t skipped = on_cpu || info.has_float8 ? 0 : std::erase_if(cases, is_float8_matmul);
  const auto cpu = cpu::create_device({.local_rank = world.local_rank(), .local_size = world.local_size()});
  std::vector<std::string> faults;
  for (const OperationCase& operation : cases) {
    const ExpectedWarningsHidden hidden(operation.spec);
    if (const auto fault = check_operation(device, *cpu, operation.spec, compile))
      faults.push_back(fmt::format("{}: {}", operation.name, *fault));
  }
  if (share_faults(world, faults, findings)) {
    findings.note(fmt::format("all {} cases {}", cases.size(),
                              on_cpu ? "give the same result with generated code and misaligned arguments"
                                     : "match the CPU's result"));
  }
  if (skipped > 0)
    findings.note(fmt::format("skipped {} float8 matmuls, for which this GPU has no hardware", skipped));
}

void report_collectives(Connection& connection, Findings& findings) {
  findings.heading("Collectives");
  ProcessGroup& world = connection.world;
  const std::vector<CollectiveCase> cases = collective_cases(world.rank(), world.size());
  std::vector<std::string> faults;
  for (const CollectiveCase& collective : cases) {
    if (const auto fault = check_collective(connection, collective.spec))
      faults.push_back(fmt::format("{}: {}", collective.name, *fault));
  }
  if (share_faults(world, faults, findings))
    findings.note(fmt::format("all {} cases are exact on {} ranks", cases.size(), world.size()));
}

void report_transports(const NcclLog& log, ProcessGroup& world, Findings& findings) {
  const std::set<std::string> own = log.transports();
  const std::vector<Remark> transports = gather_remarks(world, {own.begin(), own.end()});
  if (transports.empty())
    findings.warn("NCCL's log names no transport, so a fallback to sockets would go unnoticed");
  for (const Remark& transport : transports) {
    const std::string ranks = describe_ranks(transport.ranks);
    findings.note(fmt::format("NCCL connects {} by {}", ranks, transport.text));
    if (transport.text == "SHM") {
      findings.warn(fmt::format(
          "NCCL goes through host memory on {}. If these GPUs have NVLink, it is not in use; each rank must "
          "see all the GPUs of its host",
          ranks));
    }
    if (transport.text != "NET/Socket") continue;
    findings.warn(
        fmt::format("NCCL has fallen back to TCP sockets on {}, which is many times slower than NVLink or "
                    "InfiniBand; run again with NCCL_DEBUG=INFO to see why",
                    ranks));
  }
}

}  // namespace titan
