#include "torchtitan_cpp/runtime/program_builder.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {

ProgramBuilder::ProgramBuilder(std::string name, Catalog& catalog, bool generate)
    : catalog_(catalog), generate_(generate), program_{.name = std::move(name)} {
  set_label(program_.name);
}

void ProgramBuilder::set_label(const std::string& label) { program_.labels.push_back(label); }

Region ProgramBuilder::temporary(int64_t bytes, MemoryKind kind) {
  buffers_.push_back({.bytes = bytes});
  program_.temporaries.push_back({.kind = kind, .name = label()});
  return {static_cast<int>(buffers_.size()) - 1, 0, bytes};
}

void ProgramBuilder::set_name(const Region& temporary, std::string name) {
  program_.temporaries.at(temporary.buffer).name = std::move(name);
}

void ProgramBuilder::keep_alive(const Region& region) {
  if (region.buffer != Region::kState)
    buffers_.at(region.buffer).use_at(static_cast<int>(program_.tasks.size()) - 1);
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
    task.arguments.push_back(
        {persistent ? Arena::kState : Arena::kScratch, writes, region.offset, region.bytes});
    argument_buffers_.push_back(region.buffer);
    keep_alive(region);
  }
}

void ProgramBuilder::rows(const std::string& name, const std::vector<Array>& inputs,
                          const std::vector<Array>& outputs, const std::function<void(RowBuilder&)>& body) {
  std::vector<Matrix> shapes;
  std::vector<Region> arguments;
  for (const Array& input : inputs) {
    shapes.push_back(input.shape);
    arguments.push_back(input.region);
  }
  for (const Array& output : outputs) arguments.push_back(output.region);
  RowBuilder builder(shapes);
  body(builder);
  add(catalog_.add(KernelSpec(builder.finish()), name, generate_), arguments);
}

void ProgramBuilder::zero(const Array& array) {
  if (array.region.bytes > 0)
    add(catalog_.add(KernelSpec(ZeroSpec{array.shape}), "zero", false), {array.region});
}

void ProgramBuilder::convert(const Array& from, const Array& to) {
  rows(from.shape.dtype == to.shape.dtype ? "copy" : fmt::format("to_{}", name_of(to.shape.dtype)), {from},
       {to}, [&](RowBuilder& b) { b.store(b.input(0), to.shape.dtype); });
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
  program_.scratch_bytes = plan_memory(buffers_);
  for (size_t i = 0; i < buffers_.size(); ++i) program_.temporaries[i].place = buffers_[i];
  std::erase_if(program_.temporaries, [](const Temporary& each) { return each.place.first_use < 0; });
  auto buffer = argument_buffers_.begin();
  for (Task& task : program_.tasks) {
    for (Access& access : task.arguments) {
      if (access.arena == Arena::kScratch) access.offset += buffers_[*buffer].offset;
      ++buffer;
    }
  }
  derive_waits(program_);
  return std::move(program_);
}

}  // namespace titan
