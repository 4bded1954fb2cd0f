#include "torchtitan_cpp/runtime/catalog.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

void list_arguments(const KernelSpec& spec, CatalogEntry& entry) {
  const Signature signature = signature_of(spec);
  for (const Matrix& input : signature.inputs) entry.argument_bytes.push_back(input.bytes());
  for (const Matrix& output : signature.outputs) entry.argument_bytes.push_back(output.bytes());
  entry.input_count = signature.inputs.size();
}

void list_arguments(const CollectiveSpec& spec, int ranks, CatalogEntry& entry) {
  for (const Segment& segment : spec.segments) {
    entry.argument_bytes.push_back(segment.bytes() * (has_input_shares(spec.kind) ? ranks : 1));
    if (spec.kind != CollectiveKind::kExchange || segment.send) ++entry.input_count;
  }
  if (spec.kind == CollectiveKind::kExchange) return;
  for (const Segment& segment : spec.segments) {
    entry.argument_bytes.push_back(segment.bytes() * (has_output_shares(spec.kind) ? ranks : 1));
  }
}

}  // namespace

int Catalog::add(const Work& work, const std::string& name, bool jit) {
  jit = jit && kernel_as<RowProgram>(work) != nullptr;
  const auto [found, is_new] = by_description_.emplace(std::pair(describe(work), jit), entries_.size());
  if (!is_new) return found->second;
  CatalogEntry& entry = entries_.emplace_back(CatalogEntry{work, name, jit});
  if (const auto* collective = std::get_if<Collective>(&work)) {
    entry.channel = collective->channel;
    list_arguments(collective->spec, ranks(entry.channel), entry);
  } else if (const auto* copy = std::get_if<HostCopy>(&work)) {
    entry.channel = copy->channel;
    entry.argument_bytes = {copy->bytes, copy->bytes};
    entry.input_count = 1;
  } else {
    check(std::holds_alternative<KernelSpec>(work), "{} was never lowered to a kernel", name);
    list_arguments(std::get<KernelSpec>(work), entry);
  }
  return found->second;
}

int Catalog::accumulating(int entry, size_t output) {
  if (const auto known = accumulating_.find({entry, output}); known != accumulating_.end())
    return known->second;
  CatalogEntry changed = at(entry);
  auto* spec = std::get_if<KernelSpec>(&changed.work);
  if (auto* program = std::get_if<RowProgram>(spec)) {
    program->outputs.at(output).accumulate = true;
  } else if (auto* matmul = std::get_if<MatmulSpec>(spec)) {
    matmul->accumulate = true;
  } else if (auto* grouped = std::get_if<GroupedMatmulSpec>(spec)) {
    grouped->each.accumulate = true;
  } else if (auto* scatter = std::get_if<ScatterAddSpec>(spec)) {
    scatter->accumulate = true;
  } else {
    fail("{} cannot add to its output", changed.name);
  }
  check(signature_of(*spec).outputs.at(output).dtype == DType::kFloat32, "{} must accumulate in float32",
        changed.name);
  return accumulating_[{entry, output}] = add(changed.work, changed.name, changed.jit);
}

}  // namespace titan
