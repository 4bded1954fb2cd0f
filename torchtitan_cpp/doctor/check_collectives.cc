#include "torchtitan_cpp/doctor/check_collectives.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "torchtitan_cpp/doctor/check_operations.h"

namespace titan {
namespace {

using enum CollectiveKind;
using enum DType;

// A short and a long message, which take different protocols. Neither is a multiple of a vector's width.
constexpr int64_t kShort = 5;
constexpr int64_t kLongInAll = 300'007;

// What `rank` passes in: small integers, and at most 128 ranks' are not zero. So no partial sum passes 256,
// and any order of summing is exact even in bfloat16.
float contribution(int rank, int ranks, int64_t index) {
  if ((rank + index) % ((ranks + 127) / 128) != 0) return 0;
  uint64_t bits = (static_cast<uint64_t>(index) << 20U) + rank + 1;
  for (int round = 0; round < 2; ++round) bits = (bits ^ (bits >> 31U)) * 0x9e3779b97f4a7c15U;
  return static_cast<float>((bits >> 32U) % 5) - 2;
}

float reduced(Reduction reduction, int ranks, int64_t index) {
  float result = contribution(0, ranks, index);
  for (int rank = 1; rank < ranks; ++rank) {
    const float value = contribution(rank, ranks, index);
    result = reduction == Reduction::kMax ? std::max(result, value) : result + value;
  }
  return result;
}

float expected_element(const CollectiveSpec& spec, const Segment& segment, const ProcessGroup& world,
                       int64_t index) {
  if (spec.kind == kExchange) return contribution(segment.peer, world.size(), index);
  const int64_t start = has_input_shares(spec.kind) ? world.rank() * segment.count : 0;
  if (has_output_shares(spec.kind))
    return contribution(static_cast<int>(index / segment.count), world.size(), start + index % segment.count);
  return reduced(spec.reduction, world.size(), start + index);
}

// Replaces each array by what it holds after the collective.
void run(Connection& connection, const CollectiveSpec& spec, std::vector<HostMatrix>& arrays) {
  Stream& stream = *connection.stream;
  std::vector<std::unique_ptr<Memory>> host;
  std::vector<std::unique_ptr<Memory>> memory;
  std::vector<void*> args;
  for (const HostMatrix& array : arrays) {
    host.push_back(connection.device.allocate_host(array.shape.bytes()));
    memory.push_back(connection.device.allocate(array.shape.bytes()));
    args.push_back(memory.back()->data());
    std::ranges::copy(array.bytes, host.back()->data());
    stream.copy_to_device(args.back(), host.back()->data(), array.shape.bytes());
  }
  connection.communicator->launch(spec, stream, args);
  for (size_t i = 0; i < arrays.size(); ++i)
    stream.copy_to_host(host[i]->data(), args[i], arrays[i].shape.bytes());
  stream.synchronize();
  for (size_t i = 0; i < arrays.size(); ++i)
    std::memcpy(arrays[i].bytes.data(), host[i]->data(), arrays[i].bytes.size());
}

}  // namespace

std::vector<CollectiveCase> collective_cases(int rank, int ranks) {
  const int64_t count = kLongInAll / ranks | 1;
  std::vector<CollectiveCase> cases;
  const auto add = [&](CollectiveKind kind, DType dtype, Reduction reduction = Reduction::kSum) {
    cases.push_back(
        {fmt::format("{}_{}{}", name_of(kind), name_of(dtype), reduction == Reduction::kMax ? "_max" : ""),
         {kind, {{kShort, dtype}, {count, dtype}}, reduction}});
  };
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const CollectiveKind kind : {kAllGather, kReduceScatter, kAllReduce}) add(kind, dtype);
  }
  add(kAllGather, kFloat8E4M3);
  add(kAllToAll, kBFloat16);
  add(kAllReduce, kFloat32, Reduction::kMax);
  const int next = (rank + 1) % ranks;
  const int previous = (rank + ranks - 1) % ranks;
  cases.push_back(
      {"exchange_forward", {kExchange, {{count, kBFloat16, next, true}, {count, kBFloat16, previous}}}});
  cases.push_back(
      {"exchange_backward", {kExchange, {{kShort, kFloat32, previous, true}, {kShort, kFloat32, next}}}});
  return cases;
}

Signature signature_of(const CollectiveSpec& spec, int ranks) {
  Signature signature;
  for (const Segment& segment : spec.segments) {
    const auto shape = [&](bool has_shares) {
      return Matrix{has_shares ? ranks : 1, segment.count, segment.dtype};
    };
    if (spec.kind != kExchange || segment.send)
      signature.inputs.push_back(shape(has_input_shares(spec.kind)));
    if (spec.kind != kExchange || !segment.send)
      signature.outputs.push_back(shape(has_output_shares(spec.kind)));
  }
  return signature;
}

std::optional<std::string> check_collective(Connection& connection, const CollectiveSpec& spec) {
  const ProcessGroup& world = connection.world;
  const Signature signature = signature_of(spec, world.size());
  std::vector<HostMatrix> arrays;
  for (const Matrix& shape : signature.inputs) {
    HostMatrix& input = arrays.emplace_back(shape);
    for (int64_t i = 0; i < shape.elements(); ++i) input.set(i, contribution(world.rank(), world.size(), i));
  }
  for (const Matrix& shape : signature.outputs) arrays.push_back(poisoned(shape));
  run(connection, spec, arrays);

  const size_t outputs = signature.outputs.size();
  const auto segments = std::span(spec.segments).last(outputs);
  for (size_t output = 0; output < outputs; ++output) {
    HostMatrix expected(signature.outputs[output]);
    for (int64_t i = 0; i < expected.shape.elements(); ++i)
      expected.set(i, expected_element(spec, segments[output], world, i));
    if (const auto difference = first_difference(arrays[signature.inputs.size() + output], expected, 0))
      return fmt::format("output {} at {}", output, *difference);
  }
  return std::nullopt;
}

}  // namespace titan
