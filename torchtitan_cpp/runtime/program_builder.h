// Writes a program as if it ran in order. Addresses, and the events between streams, are derived at the end.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/row_builder.h"
#include "torchtitan_cpp/runtime/memory_plan.h"
#include "torchtitan_cpp/runtime/offloader.h"
#include "torchtitan_cpp/runtime/program.h"
#include "torchtitan_cpp/runtime/state.h"

namespace titan {

class ProgramBuilder {
 public:
  // `jit` applies to the row programs that rows() adds.
  ProgramBuilder(std::string name, Catalog& catalog, bool jit);
  ProgramBuilder(const ProgramBuilder&) = delete;
  ProgramBuilder& operator=(const ProgramBuilder&) = delete;

  int task_count() const { return static_cast<int>(program_.tasks.size()); }
  Catalog& catalog() { return catalog_; }

  // Names the tasks that follow.
  void set_label(const std::string& label);
  const std::string& label() const { return program_.labels.back(); }

  // Alive from the first task that touches it to the last.
  Region temporary(int64_t bytes, MemoryKind kind = MemoryKind::kActivations);
  Array temporary(const Matrix& shape, MemoryKind kind = MemoryKind::kActivations) {
    return {temporary(shape.bytes(), kind), shape};
  }

  Region host_temporary(int64_t bytes);

  // Names a temporary, for the memory snapshot.
  void set_name(const Region& temporary, std::string name);

  // Keeps a temporary from being reused before this point. Reuse is always safe, but the task that reuses a
  // buffer waits for any collective that still reads it.
  void keep_alive(const Region& region) { keep_alive(region, task_count() - 1); }
  void keep_alive(const Region& region, int task);  // or claims it from an earlier task on

  void add(int entry, const std::vector<Region>& arguments);
  void kernel(const std::string& name, const KernelSpec& spec, const std::vector<Region>& arguments);
  void copy(const Region& from, const Region& to);  // one of them is on the host

  // Arrays that are on the host stream through the device.
  void rows(const std::string& name, const RowProgram& program, const std::vector<Array>& inputs,
            const std::vector<Array>& outputs);
  void rows(const std::string& name, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
            const std::function<void(RowBuilder&)>& body);
  void zero(const Array& array);
  void convert(const Array& from, const Array& to);  // copies, rounding to the type of `to`
  void transpose(const Array& from, const Array& to);
  void add_into(const Array& sum, const Array& term);
  void collective(Channel channel, const CollectiveSpec& spec, const std::vector<Region>& arguments);

  // In place, as one call. Adds no task if there are no arrays, or the channel has one rank.
  void all_reduce(Channel channel, const std::vector<Array>& arrays, Reduction reduction);

  Program finish() &&;

 private:
  Catalog& catalog_;
  bool jit_;
  Program program_;
  std::vector<PlannedBuffer> buffers_;
  std::vector<bool> on_host_;          // by buffer
  std::vector<int> argument_buffers_;  // of every task's arguments, in order
  Offloader streamer_{*this};
};

}  // namespace titan
