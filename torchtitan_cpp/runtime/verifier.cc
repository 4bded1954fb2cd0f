#include "torchtitan_cpp/runtime/verifier.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

using Progress =
    std::array<int, kChannelCount>;  // by channel, how far into the task list it is known to be done

size_t index_of(Channel channel) { return static_cast<size_t>(channel); }

bool conflict(const Access& a, const Access& b) {
  return (a.writes || b.writes) && a.arena == b.arena && a.offset < b.offset + b.bytes &&
         b.offset < a.offset + a.bytes;
}

std::string name_task(const Program& program, const Catalog& catalog, int index) {
  const Task& task = program.tasks[index];
  return fmt::format("task {} ({} in {})", index, catalog.at(task.entry).name, program.labels.at(task.label));
}

bool may_work_in_place(const Work& work) {
  if (const auto* collective = std::get_if<Collective>(&work))
    return collective->spec.kind == CollectiveKind::kAllReduce;
  const auto* rows = kernel_as<RowProgram>(work);
  return rows != nullptr && !rows->has_row_reduction() &&
         std::ranges::none_of(rows->outputs, &RowOutput::transposed);
}

void verify_arguments(const Program& program, const Catalog& catalog, int index, const StateLayout& state) {
  const ArenaBytes arenas = {state.bytes(), program.scratch_bytes, state.host_bytes(),
                             program.host_scratch_bytes};
  const Task& task = program.tasks[index];
  const CatalogEntry& entry = catalog.at(task.entry);
  const auto require = [&](bool holds, const char* otherwise) {
    if (!holds) fail("in the program {}, {} {}", program.name, name_task(program, catalog, index), otherwise);
  };
  require(task.channel == entry.channel && task.arguments.size() == entry.argument_bytes.size(),
          "is malformed");
  for (size_t i = 0; i < task.arguments.size(); ++i) {
    const Access& a = task.arguments[i];
    require(a.bytes == entry.argument_bytes[i] && a.writes == (i >= entry.input_count),
            "misdeclares an argument");
    require(a.offset >= 0 && a.offset + a.bytes <= arenas.at(static_cast<size_t>(a.arena)),
            "reaches outside its arena");
    require(is_on_host(a.arena) == (task.channel == (a.writes ? Channel::kToHost : Channel::kToDevice)),
            "mistakes the host's memory for the device's");
    for (size_t k = 0; k < i; ++k) {
      const Access& b = task.arguments[k];
      require(!conflict(a, b) ||
                  (!b.writes && a.offset == b.offset && a.bytes == b.bytes && may_work_in_place(entry.work)),
              "overwrites another of its arguments");
    }
  }
}

// Where each rank of a pipeline has got to.
class Simulation {
 public:
  explicit Simulation(std::span<const Trace> stages)
      : stages_(stages), next_(stages.size()), matched_(stages.size()) {}

  void run() {
    for (bool moved = true; moved;) {
      moved = pass_world_collective();
      for (int rank = 0; rank < std::ssize(stages_); ++rank) {
        while (advance(rank)) moved = true;
      }
    }
    std::string stuck;
    for (int rank = 0; rank < std::ssize(stages_); ++rank) {
      if (const TracedCall* call = current(rank)) {
        stuck +=
            fmt::format("\n  pipeline rank {} waits at {} in {}", rank, describe(call->spec), call->label);
      }
    }
    check(stuck.empty(), "the ranks' programs would deadlock:{}", stuck);
  }

 private:
  const TracedCall* current(int rank) const {
    return next_[rank] < stages_[rank].size() ? &stages_[rank][next_[rank]] : nullptr;
  }

  bool pass_world_collective() {
    for (int rank = 0; rank < std::ssize(stages_); ++rank) {
      if (current(rank) == nullptr || current(rank)->channel != Channel::kWorld) return false;
    }
    for (int rank = 0; rank < std::ssize(stages_); ++rank) {
      check(current(rank)->spec == current(0)->spec, "pipeline rank {} calls {} where rank 0 calls {}", rank,
            describe(current(rank)->spec), describe(current(0)->spec));
    }
    for (size_t& next : next_) ++next;
    return true;
  }

  // Whether anything changed.
  bool advance(int rank) {
    const TracedCall* call = current(rank);
    if (call == nullptr || call->channel == Channel::kWorld) return false;
    if (call->channel == Channel::kPipeline) {
      matched_[rank].resize(call->spec.segments.size());
      for (size_t i = 0; i < call->spec.segments.size(); ++i) {
        if (!matched_[rank][i] && match(rank, i)) return true;
      }
      if (std::ranges::count(matched_[rank], false) > 0) return false;
    }
    matched_[rank].clear();
    ++next_[rank];
    return true;
  }

  // Pairs a transfer with the peer's first open one in the other direction.
  bool match(int rank, size_t index) {
    const TracedCall& call = *current(rank);
    const Segment& mine = call.spec.segments[index];
    check(mine.peer >= 0 && mine.peer < std::ssize(stages_) && mine.peer != rank,
          "pipeline rank {} names the peer {} in {}", rank, mine.peer, call.label);
    const TracedCall* other = current(mine.peer);
    if (other == nullptr || other->channel != Channel::kPipeline) return false;
    matched_[mine.peer].resize(other->spec.segments.size());
    for (size_t i = 0; i < other->spec.segments.size(); ++i) {
      const Segment& theirs = other->spec.segments[i];
      if (matched_[mine.peer][i] || theirs.peer != rank || theirs.send == mine.send) continue;
      check(theirs.count == mine.count && theirs.dtype == mine.dtype,
            "pipeline rank {} has {} in {}, where rank {} has {} in {}", rank, describe(call.spec),
            call.label, mine.peer, describe(other->spec), other->label);
      matched_[rank][index] = true;
      matched_[mine.peer][i] = true;
      return true;
    }
    return false;
  }

  std::span<const Trace> stages_;
  std::vector<size_t> next_;
  std::vector<std::vector<bool>> matched_;  // by rank, the segments of its current exchange
};

}  // namespace

void verify_memory(const Program& program, const Catalog& catalog, const StateLayout& state) {
  std::vector<Progress> after(program.tasks.size());
  std::array<Progress, kChannelCount> streams{};
  std::array<std::vector<int>, kChannelCount> issued;
  for (int index = 0; index < std::ssize(program.tasks); ++index) {
    verify_arguments(program, catalog, index, state);
    const Task& task = program.tasks[index];
    Progress& done = streams.at(index_of(task.channel));
    for (const int earlier : task.waits) {
      check(earlier >= 0 && earlier < index, "in the program {}, task {} waits for a later one", program.name,
            index);
      for (size_t c = 0; c < done.size(); ++c) done.at(c) = std::max(done.at(c), after[earlier].at(c));
    }
    // Compare with every earlier task that may still be running.
    for (size_t c = 0; c < done.size(); ++c) {
      for (auto other = issued.at(c).rbegin(); other != issued.at(c).rend() && *other >= done.at(c);
           ++other) {
        for (const Access& theirs : program.tasks[*other].arguments) {
          if (std::ranges::none_of(task.arguments,
                                   [&](const Access& mine) { return conflict(mine, theirs); }))
            continue;
          fail("in the program {}, {} races with {}", program.name, name_task(program, catalog, index),
               name_task(program, catalog, *other));
        }
      }
    }
    done.at(index_of(task.channel)) = index + 1;
    after[index] = done;
    issued.at(index_of(task.channel)).push_back(index);
  }
}

void append_trace(const Program& program, const Catalog& catalog, Trace& trace) {
  for (const Task& task : program.tasks) {
    if (const auto* collective = std::get_if<Collective>(&catalog.at(task.entry).work)) {
      trace.push_back({task.channel, collective->spec, program.labels.at(task.label)});
    }
  }
}

void verify_communication(std::span<const Trace> stages) { Simulation(stages).run(); }

}  // namespace titan
