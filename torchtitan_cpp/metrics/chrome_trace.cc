#include "torchtitan_cpp/metrics/chrome_trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

constexpr int kTraceVersion = 1;

// Thread ids, in the order in which they are shown. A channel's follows from its number.
enum Track : uint8_t { kHostTrack = 1, kStepTrack, kFirstChannelTrack };

int track_of(Channel channel) { return kFirstChannelTrack + static_cast<int>(channel); }

std::string name_of_track(int track) {
  if (track == kHostTrack) return "host";
  if (track == kStepTrack) return "steps";
  return std::string(name_of(static_cast<Channel>(track - kFirstChannelTrack)));
}

// What all spans of a catalog entry share.
struct SpanKind {
  std::string name;  // with the words that people search for, since Perfetto's search ignores categories
  std::string categories;
  Json arguments;
  double flops = 0;
  double bytes = 0;
};

std::string list_shapes(std::span<const Matrix> shapes) {
  std::string text;
  for (const Matrix& shape : shapes) text += (text.empty() ? "" : " ") + describe(shape);
  return text;
}

SpanKind kernel_kind(const CatalogEntry& entry, const KernelSpec& spec) {
  const Signature shapes = signature_of(spec);
  SpanKind kind{.name = entry.name, .categories = "data_movement", .flops = flops_of(spec)};
  kind.arguments = {{"inputs", list_shapes(shapes.inputs)}, {"outputs", list_shapes(shapes.outputs)}};
  if (const MatmulSpec* matmul = product_of(spec)) {
    kind.name = is_float8(matmul->a_dtype) ? "float8_matmul" : "matmul";
    if (std::holds_alternative<GroupedMatmulSpec>(spec)) kind.name.insert(0, "grouped_");
    kind.categories = "matmul";
    kind.arguments.update({{"m", matmul->m}, {"n", matmul->n}, {"k", matmul->k}});
  } else if (std::holds_alternative<AttentionSpec>(spec)) {
    kind.categories = "attention";
  } else if (std::holds_alternative<RowProgram>(spec)) {
    kind.categories = entry.jit ? "rows,compiled" : "rows";
    if (entry.jit) kind.name = "compiled " + kind.name;
  }
  const auto has_float8 = [](const std::vector<Matrix>& list) {
    return std::ranges::any_of(list, is_float8, &Matrix::dtype);
  };
  if (has_float8(shapes.inputs) || has_float8(shapes.outputs)) kind.categories += ",float8";
  if (kind.flops == 0) {
    for (const int64_t bytes : entry.argument_bytes) kind.bytes += static_cast<double>(bytes);
  }
  return kind;
}

SpanKind collective_kind(const CollectiveSpec& spec, int ranks) {
  const bool float8 = std::ranges::any_of(spec.segments, is_float8, &Segment::dtype);
  SpanKind kind{.name = std::string(name_of(spec.kind)),
                .categories = float8 ? "collective,float8" : "collective"};
  const std::string segments = describe(spec).substr(kind.name.size() + 1);
  kind.arguments = {{"inputs", segments}, {"ranks", ranks}, {"input_bytes", input_bytes(spec, ranks)}};
  if (float8) kind.name = "float8_" + kind.name;
  return kind;
}

// Viewers want an enclosing span before those inside it.
class TraceWriter {
 public:
  TraceWriter(const Catalog& catalog, int rank) : catalog_(catalog), rank_(rank) {}

  void add_host(const HostSpan& span) {
    add_span(kHostTrack, span.name, "host", span.time, {{"step", span.step}});
  }

  void add_step(std::span<const RunTimes> runs) {
    const int64_t step = runs.front().step;
    add_span(kStepTrack, fmt::format("step {}", step), "step",
             {runs.front().whole.begin, runs.back().whole.end}, {{"step", step}});
    for (const RunTimes& run : runs) {
      add_span(kStepTrack, run.program->name, "program", run.whole,
               {{"step", step},
                {"tasks", run.program->tasks.size()},
                {"detailed", !run.tasks.empty()},
                {"cuda_graph", run.replayed}});
      add_tasks(run);
    }
  }

  Json finish() && {
    add_metadata("process_name", 0, {{"name", fmt::format("rank {}", rank_)}});
    add_metadata("process_sort_index", 0, {{"sort_index", rank_}});
    for (const int track : tracks_) {
      add_metadata("thread_name", track, {{"name", name_of_track(track)}});
      add_metadata("thread_sort_index", track, {{"sort_index", track}});
    }
    return std::move(events_);
  }

 private:
  void add_tasks(const RunTimes& run) {
    const std::vector<Task>& tasks = run.program->tasks;
    size_t region_end = 0;
    for (size_t index = 0; index < run.tasks.size(); ++index) {
      const Task& task = tasks[index];
      if (index >= region_end && task.channel == Channel::kCompute) region_end = add_region(run, index);
      const SpanKind& kind = kind_of(task.entry);
      Json arguments = kind.arguments;
      arguments.update({{"part", run.program->labels[task.label]}, {"task", index}});
      const double seconds = run.tasks[index].end - run.tasks[index].begin;
      if (seconds > 0 && kind.flops > 0)
        arguments["TFLOP/s"] = significant_digits(kind.flops / seconds / 1e12, 4);
      if (seconds > 0 && kind.bytes > 0)
        arguments["GB/s"] = significant_digits(kind.bytes / seconds / 1e9, 4);
      add_span(track_of(task.channel), kind.name, kind.categories, run.tasks[index], arguments);
    }
  }

  // A span over the kernels that share a label, such as a block's forward pass. Returns the task after them.
  size_t add_region(const RunTimes& run, size_t first) {
    const std::vector<Task>& tasks = run.program->tasks;
    Interval time = run.tasks[first];
    bool compiled = false;
    size_t index = first;
    for (; index < tasks.size() && tasks[index].label == tasks[first].label; ++index) {
      if (tasks[index].channel != Channel::kCompute) continue;
      time.end = run.tasks[index].end;
      compiled = compiled || catalog_.at(tasks[index].entry).jit;
    }
    const std::string& label = run.program->labels[tasks[first].label];
    add_span(track_of(Channel::kCompute), compiled ? label + " (compiled)" : label,
             compiled ? "region,compiled" : "region", time, Json::object());
    return index;
  }

  const SpanKind& kind_of(int index) {
    const auto [found, is_new] = kinds_.try_emplace(index);
    if (!is_new) return found->second;
    const CatalogEntry& entry = catalog_.at(index);
    if (const auto* copy = std::get_if<HostCopy>(&entry.work)) {
      return found->second = {.name = entry.name,
                              .categories = "offload",
                              .arguments = {{"input_bytes", copy->bytes}},
                              .bytes = static_cast<double>(copy->bytes)};
    }
    const auto* collective = std::get_if<Collective>(&entry.work);
    return found->second = collective != nullptr
                               ? collective_kind(collective->spec, catalog_.ranks(entry.channel))
                               : kernel_kind(entry, std::get<KernelSpec>(entry.work));
  }

  // Both ends are rounded, not the length, so that spans that touch do not come to overlap.
  void add_span(int track, std::string_view name, std::string_view categories, Interval time,
                const Json& arguments) {
    const double begin = std::round(1e9 * time.begin);
    const double end = std::round(1e9 * time.end);
    tracks_.insert(track);
    events_.push_back({{"ph", "X"},
                       {"name", name},
                       {"cat", categories},
                       {"pid", rank_},
                       {"tid", track},
                       {"ts", begin / 1e3},
                       {"dur", (end - begin) / 1e3},
                       {"args", arguments}});
  }

  void add_metadata(std::string_view name, int track, const Json& arguments) {
    events_.push_back({{"ph", "M"}, {"name", name}, {"pid", rank_}, {"tid", track}, {"args", arguments}});
  }

  const Catalog& catalog_;
  int rank_;
  std::map<int, SpanKind> kinds_;
  std::set<int> tracks_;
  Json events_ = Json::array();
};

}  // namespace

std::string chrome_trace(const RankTimes& trace, const TracedRank& rank, const Catalog& catalog) {
  TraceWriter writer(catalog, rank.rank);
  for (const HostSpan& span : trace.host) writer.add_host(span);
  for (auto first = trace.runs.begin(); first != trace.runs.end();) {
    const auto next =
        std::find_if(first, trace.runs.end(), [&](const RunTimes& run) { return run.step != first->step; });
    writer.add_step({first, next});
    first = next;
  }
  const Json about = {{"version", kTraceVersion},
                      {"rank", rank.rank},
                      {"ranks", rank.ranks},
                      {"pipeline_ranks", rank.pipeline_ranks},
                      {"device", rank.device}};
  return format_json({{"baseTimeNanoseconds", trace.origin_nanoseconds},
                      {"displayTimeUnit", "ms"},
                      {"otherData", about},
                      {"traceEvents", std::move(writer).finish()}},
                     -1) +
         '\n';
}

}  // namespace titan
