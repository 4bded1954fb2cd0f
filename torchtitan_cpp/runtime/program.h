// What one rank runs: a list of tasks with fixed addresses, which can be printed, checked and costed without
// a device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/runtime/catalog.h"
#include "torchtitan_cpp/runtime/state.h"

namespace titan {

// Every program of a job shares the arenas. Nothing in a scratch arena outlives a program.
enum class Arena : uint8_t { kState, kScratch, kHostState, kHostScratch };
inline constexpr int kArenaCount = 4;

inline bool is_on_host(Arena arena) { return arena >= Arena::kHostState; }
Arena arena_of(const Region& region);

using ArenaBytes = std::array<int64_t, kArenaCount>;  // by Arena

struct Access {
  Arena arena = Arena::kState;
  bool writes = false;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Task {
  int entry = -1;  // in the catalog
  int label = -1;  // in Program::labels
  Channel channel = Channel::kCompute;
  std::vector<Access> arguments;
  std::vector<int> waits;  // earlier tasks, on other channels
};

// A buffer of the device's scratch arena.
struct Temporary {
  PlannedBuffer place;  // its clock counts the program's tasks
  MemoryKind kind = MemoryKind::kActivations;
  std::string name;  // for people; by default, the label of the tasks that asked for it
};

// The host issues the tasks in order, each to its channel's stream. A program starts after, and ends before,
// anything else on the compute stream.
struct Program {
  std::string name;
  std::vector<Task> tasks;
  std::vector<std::string> labels;
  int64_t scratch_bytes = 0;
  int64_t host_scratch_bytes = 0;
  std::vector<Temporary> temporaries;  // those that some task uses
};

// Fills in the waits that order every two tasks which touch the same bytes, if either writes them.
void derive_waits(Program& program);

// A line per task.
std::string describe(const Program& program, const Catalog& catalog);

double flops_of(const Program& program, const Catalog& catalog);

// What a rank passes to its communicators, by CollectiveKind. An exchange counts its sends.
struct Traffic {
  std::array<int64_t, kCollectiveKindCount> bytes{};
  std::array<int64_t, kCollectiveKindCount> calls{};

  Traffic& operator+=(const Traffic& other);
};

Traffic traffic_of(const Program& program, const Catalog& catalog);

}  // namespace titan
