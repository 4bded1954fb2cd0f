#include "torchtitan_cpp/runtime/program_builder.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan {

ProgramBuilder::ProgramBuilder(std::string name, Catalog& catalog, bool jit)
    : catalog_(catalog), jit_(jit), program_{.name = std::move(name)} {
  set_label(program_.name);
}

void ProgramBuilder::set_label(const std::string& label) { program_.labels.push_back(label); }

Region ProgramBuilder::temporary(int64_t bytes, MemoryKind kind) {
  buffers_.push_back({.bytes = bytes});
  on_host_.push_back(false);
  program_.temporaries.push_back({.kind = kind, .name = label()});
  return {static_cast<int>(buffers_.size()) - 1, 0, bytes};
}

Region ProgramBuilder::host_temporary(int64_t bytes) {
  Region region = temporary(bytes);
  on_host_.back() = region.on_host = true;
  return region;
}

void ProgramBuilder::set_name(const Region& temporary, std::string name) {
  program_.temporaries.at(temporary.buffer).name = std::move(name);
}

void ProgramBuilder::keep_alive(const Region& region, int task) {
  if (region.buffer != Region::kState) buffers_.at(region.buffer).use_at(task);
}

void ProgramBuilder::add(int entry, const std::vector<Region>& arguments) {
  const CatalogEntry& work = catalog_.at(entry);
  check(arguments.size() == work.argument_bytes.size(), "{} takes {} arguments, not {}", work.name,
        work.argument_bytes.size(), arguments.size());
  Task& task =
      program_.tasks.emplace_back(Task{entry, static_cast<int>(program_.labels.size()) - 1, work.channel});
  task.arguments.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Region& region = arguments[i];
    const bool persistent = region.buffer == Region::kState;
    const bool writes = i >= work.input_count;
    check(region.bytes == work.argument_bytes[i], "argument {} of {} has {} bytes, not {}", i, work.name,
          region.bytes, work.argument_bytes[i]);
    check(persistent || writes || buffers_.at(region.buffer).first_use >= 0,
          "{} in {} reads what nothing wrote", work.name, program_.labels.back());
    task.arguments.push_back({arena_of(region), writes, region.offset, region.bytes});
    argument_buffers_.push_back(region.buffer);
    keep_alive(region);
  }
}

void ProgramBuilder::kernel(const std::string& name, const KernelSpec& spec,
                            const std::vector<Region>& arguments) {
  add(catalog_.add(spec, name, jit_), arguments);
}

void ProgramBuilder::copy(const Region& from, const Region& to) {
  const Channel channel = to.on_host ? Channel::kToHost : Channel::kToDevice;
  add(catalog_.add(HostCopy{channel, from.bytes}, "copy_" + std::string(name_of(channel)), false),
      {from, to});
}

void ProgramBuilder::rows(const std::string& name, const RowProgram& program,
                          const std::vector<Array>& inputs, const std::vector<Array>& outputs) {
  std::vector<Region> arguments;
  for (const auto* arrays : {&inputs, &outputs}) {
    for (const Array& array : *arrays) arguments.push_back(array.region);
  }
  if (std::ranges::any_of(arguments, &Region::on_host)) return streamer_.stream(name, program, arguments);
  kernel(name, program, arguments);
}

void ProgramBuilder::rows(const std::string& name, const std::vector<Array>& inputs,
                          const std::vector<Array>& outputs, const std::function<void(RowBuilder&)>& body) {
  std::vector<Matrix> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Array::shape);
  RowBuilder builder(shapes);
  body(builder);
  rows(name, builder.finish(), inputs, outputs);
}

void ProgramBuilder::zero(const Array& array) {
  if (array.region.bytes > 0) kernel("zero", ZeroSpec{array.shape}, {array.region});
}

void ProgramBuilder::convert(const Array& from, const Array& to) {
  rows(from.shape.dtype == to.shape.dtype ? "copy" : fmt::format("to_{}", name_of(to.shape.dtype)), {from},
       {to}, [&](RowBuilder& b) { b.store(b.input(0), to.shape.dtype); });
}

void ProgramBuilder::transpose(const Array& from, const Array& to) {
  rows("transpose", {from}, {to}, [&](RowBuilder& b) {
    if (b.rows() == 1 || b.cols() == 1) return b.store(b.input(0), to.shape.dtype);
    b.store_transposed(b.input(0), to.shape.dtype);
  });
}

void ProgramBuilder::add_into(const Array& sum, const Array& term) {
  rows("add_into", {sum, term}, {sum}, [](RowBuilder& b) { b.store(b.input(0) + b.input(1), b.dtype(0)); });
}

void ProgramBuilder::collective(Channel channel, const CollectiveSpec& spec,
                                const std::vector<Region>& arguments) {
  add(catalog_.add(Collective{channel, spec}, std::string(name_of(spec.kind)), false), arguments);
}

void ProgramBuilder::all_reduce(Channel channel, const std::vector<Array>& arrays, Reduction reduction) {
  if (arrays.empty() || catalog_.ranks(channel) == 1) return;
  CollectiveSpec spec{.kind = CollectiveKind::kAllReduce, .reduction = reduction};
  std::vector<Region> arguments(2 * arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    spec.segments.push_back({arrays[i].shape.elements(), arrays[i].shape.dtype});
    arguments[i] = arguments[arrays.size() + i] = arrays[i].region;
  }
  collective(channel, spec, arguments);
}

Program ProgramBuilder::finish() && {
  std::vector<PlannedBuffer> host_buffers(buffers_.size());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (on_host_[i]) std::swap(buffers_[i], host_buffers[i]);
  }
  program_.scratch_bytes = plan_memory(buffers_);
  program_.host_scratch_bytes = plan_memory(host_buffers);
  for (size_t i = 0; i < buffers_.size(); ++i) program_.temporaries[i].place = buffers_[i];
  std::erase_if(program_.temporaries, [](const Temporary& each) { return each.place.first_use < 0; });
  auto buffer = argument_buffers_.begin();
  for (Task& task : program_.tasks) {
    for (Access& access : task.arguments) {
      if (access.arena == Arena::kScratch) access.offset += buffers_[*buffer].offset;
      if (access.arena == Arena::kHostScratch) access.offset += host_buffers[*buffer].offset;
      ++buffer;
    }
  }
  derive_waits(program_);
  return std::move(program_);
}

}  // namespace titan
