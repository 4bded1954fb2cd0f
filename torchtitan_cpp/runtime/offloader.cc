#include "torchtitan_cpp/runtime/offloader.h"

#include <algorithm>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {
namespace {

// 64 MiB of float32: a millisecond or more on PCIe, and a small part of any device's memory.
constexpr int64_t kBandElements = int64_t{1} << 24;

// A band keeps two rows at least, since a program over one row is written differently.
int64_t count_bands(const RowProgram& program) {
  const bool has_independent_rows =
      std::ranges::all_of(program.inputs,
                          [&](const Matrix& in) { return in.rows == 1 || in.rows == program.rows; }) &&
      std::ranges::none_of(program.outputs,
                           [](const RowOutput& out) { return out.reduction || out.transposed; });
  if (!has_independent_rows || program.has_row_reduction() || program.rows == 1) return 1;
  return std::min(ceil_div(program.rows * program.cols, kBandElements), program.rows / 2);
}

}  // namespace

void Offloader::advance() {
  if (builder_.task_count() == first_tasks_[1]) return;
  for (const Region& region : leaving_[0]) builder_.keep_alive(region);
  leaving_[0] = std::exchange(leaving_[1], {});
  first_tasks_ = {first_tasks_[1], builder_.task_count()};
}

Region Offloader::fetch(const Region& host, MemoryKind kind) {
  const Region device = builder_.temporary(host.bytes, kind);
  builder_.copy(host, device);
  builder_.keep_alive(device, first_tasks_[0]);
  return device;
}

void Offloader::put_back(const Region& device, const Region& host) {
  builder_.copy(device, host);
  leaving_[1].push_back(device);
}

void Offloader::stream(const std::string& name, const RowProgram& program,
                       const std::vector<Region>& arguments) {
  check(std::ranges::none_of(program.outputs, &RowOutput::accumulate), "{} cannot add to the host's memory",
        name);
  std::vector<bool> has_rows;
  has_rows.reserve(arguments.size());
  for (const Matrix& input : program.inputs) has_rows.push_back(input.rows == program.rows);
  for (const RowOutput& output : program.outputs) has_rows.push_back(output.extent.rows);

  const int64_t bands = count_bands(program);
  for (int64_t index = 0; index < bands; ++index) {
    const int64_t first = program.rows * index / bands;
    RowProgram band = program;
    band.rows = program.rows * (index + 1) / bands - first;
    std::vector<Region> parts = arguments;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!has_rows[i]) continue;
      const int64_t row_bytes = parts[i].bytes / program.rows;
      parts[i] = parts[i].part(first * row_bytes, band.rows * row_bytes);
      if (i < band.inputs.size()) band.inputs[i].rows = band.rows;
    }
    run_band(name, band, parts);
  }
}

void Offloader::run_band(const std::string& name, const RowProgram& program,
                         const std::vector<Region>& arguments) {
  advance();
  const size_t inputs = program.inputs.size();
  std::vector<Region> staged = arguments;
  for (size_t i = 0; i < staged.size(); ++i) {
    if (!arguments[i].on_host) continue;
    if (const size_t same = std::ranges::find(arguments, arguments[i]) - arguments.begin(); same < i) {
      staged[i] = staged[same];
    } else {
      staged[i] = i < inputs ? fetch(arguments[i], MemoryKind::kOptimizerState)
                             : builder_.temporary(arguments[i].bytes, MemoryKind::kOptimizerState);
    }
  }
  builder_.kernel(name, program, staged);
  for (size_t i = inputs; i < staged.size(); ++i) {
    if (arguments[i].on_host) put_back(staged[i], arguments[i]);
  }
}

}  // namespace titan
