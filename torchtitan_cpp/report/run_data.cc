#include "torchtitan_cpp/report/run_data.h"

#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include <cmath>
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/report/curves.h"

namespace titan {
namespace {

namespace fs = std::filesystem;
using Element = simdjson::dom::element;
using Elements = simdjson::dom::array;

constexpr int64_t kKnownVersion = 1;  // of run.json, traces and snapshots alike
constexpr int kDeepestRun = 4;        // in subfolders
constexpr size_t kMostRanks = 8;
constexpr size_t kMostSpans = 100'000;  // of all of a run's ranks

// Throws simdjson_error where a value is missing or of another type.
class JsonFile {
 public:
  explicit JsonFile(const fs::path& path) {
    if (!fs::is_regular_file(path)) refuse("{} is not a file", path.string());
    root_ = parser_.parse(read_file(path));
  }

  const Element& root() const { return root_; }

 private:
  simdjson::dom::parser parser_;
  Element root_;
};

void expect_known_version(const Element& holder) {
  const int64_t version = holder["version"];
  if (version != kKnownVersion) refuse("it has version {}, and this build reads {}", version, kKnownVersion);
}

std::string_view text_or_empty(simdjson::simdjson_result<Element> value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? text : "";
}

// The entries named PREFIX<number>SUFFIX, by number.
std::map<int64_t, fs::path> numbered_entries(const fs::path& folder, std::string_view prefix,
                                             std::string_view suffix) {
  std::map<int64_t, fs::path> entries;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    int64_t number = 0;
    const auto [rest, error] =
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (error == std::errc() && rest == suffix) entries[number] = entry.path();
  }
  return entries;
}

// Thousands of spans share a few texts.
class TextTable {
 public:
  size_t number_of(std::string_view text) {
    const auto [found, is_new] = numbers_.try_emplace(std::string(text), numbers_.size());
    if (is_new) json_.push_back(text);
    return found->second;
  }
  const Json& json() const { return json_; }

 private:
  std::map<std::string, size_t> numbers_;
  Json json_ = Json::array();
};

struct PageSpan {
  std::string_view track;
  std::string_view name;
  std::string_view categories;
  double begin = 0;  // in microseconds
  double length = 0;
  Element arguments;
};

// The device's spans in the trace's last step, which is the first of them. Spans that enclose others get
// tracks of their own.
std::vector<PageSpan> last_step_of(const Element& trace) {
  std::map<int64_t, std::string_view> tracks;
  for (const Element event : Elements(trace["traceEvents"])) {
    if (text_or_empty(event["name"]) == "thread_name") tracks[event["tid"]] = event["args"]["name"];
  }
  std::vector<PageSpan> spans;
  for (const Element event : Elements(trace["traceEvents"])) {
    const std::string_view categories = text_or_empty(event["cat"]);
    if (text_or_empty(event["ph"]) != "X" || categories == "host") continue;
    if (categories == "step") spans.clear();
    std::string_view track = tracks[event["tid"]];
    if (categories == "program") track = "programs";
    if (categories.starts_with("region")) track = "parts";
    spans.push_back({track, event["name"], categories, event["ts"], event["dur"], event["args"]});
  }
  if (spans.empty() || spans.front().categories != "step") refuse("it holds no step");
  return spans;
}

double tenths(double value) { return std::round(10 * value) / 10; }

// [track, name, categories, calls, microseconds] for each kind of kernel and collective.
Json totals_json(const std::vector<PageSpan>& spans, TextTable& texts) {
  std::map<std::array<std::string_view, 3>, std::pair<int64_t, double>> totals;
  for (const PageSpan& span : spans) {
    if (span.arguments["task"].error() != simdjson::SUCCESS) continue;
    auto& [calls, length] = totals[{span.track, span.name, span.categories}];
    ++calls;
    length += span.length;
  }
  Json json = Json::array();
  for (const auto& [key, total] : totals) {
    json.push_back({texts.number_of(key[0]), texts.number_of(key[1]), texts.number_of(key[2]), total.first,
                    tenths(total.second)});
  }
  return json;
}

// Its spans are [track, name, categories, begin, length, part, inputs, outputs]. `shift` is added to times.
Json rank_json(const Element& trace, double shift, size_t most_spans, TextTable& texts) {
  std::vector<PageSpan> spans = last_step_of(trace);
  const PageSpan step = spans.front();
  spans.erase(spans.begin());
  double detailed = step.length;
  for (const PageSpan& span : spans) {
    if (span.categories == "program" && !bool{span.arguments["detailed"]}) detailed -= span.length;
  }
  const Json totals = totals_json(spans, texts);
  const size_t omitted = spans.size() - std::min(spans.size(), most_spans);
  std::ranges::sort(spans, std::greater(), &PageSpan::length);
  spans.resize(spans.size() - omitted);
  std::ranges::sort(spans, {}, &PageSpan::begin);

  Json list = Json::array();
  for (const PageSpan& span : spans) {
    const auto argument = [&](const char* key) {
      return texts.number_of(text_or_empty(span.arguments[key]));
    };
    list.push_back({texts.number_of(span.track), texts.number_of(span.name), texts.number_of(span.categories),
                    tenths(span.begin + shift), tenths(span.length), argument("part"), argument("inputs"),
                    argument("outputs")});
  }
  return {{"rank", int64_t{trace["otherData"]["rank"]}},
          {"step", int64_t{step.arguments["step"]}},
          {"begin", tenths(step.begin + shift)},
          {"length", tenths(step.length)},
          {"detailed", tenths(detailed)},
          {"omitted", omitted},
          {"totals", totals},
          {"spans", list}};
}

// Buffers are [name, kind, offset, bytes, first task, last task], and arrays of the state [name, kind,
// bytes].
Json snapshot_json(const Element& snapshot, TextTable& texts) {
  expect_known_version(snapshot);
  const auto row_of = [&](const Element& buffer, std::initializer_list<const char*> keys) {
    Json row = {texts.number_of(buffer["name"]), texts.number_of(buffer["kind"])};
    for (const char* key : keys) row.push_back(int64_t{buffer[key]});
    return row;
  };
  Json state = Json::array();
  for (const Element array : Elements(snapshot["state"])) state.push_back(row_of(array, {"bytes"}));
  Json programs = Json::array();
  for (const Element program : Elements(snapshot["programs"])) {
    Json buffers = Json::array();
    for (const Element buffer : Elements(program["buffers"]))
      buffers.push_back(row_of(buffer, {"offset", "bytes", "first_task", "last_task"}));
    programs.push_back({{"name", std::string_view(program["name"])},
                        {"runs", int64_t{program["runs"]}},
                        {"tasks", int64_t{program["tasks"]}},
                        {"buffers", buffers}});
  }
  return {{"rank", int64_t{snapshot["rank"]}},
          {"scratch_bytes", int64_t{snapshot["scratch_bytes"]}},
          {"state", state},
          {"programs", programs}};
}

// A run's own subfolders are not searched: they hold the earlier runs that it replaced.
void collect_runs(const fs::path& folder, int depth, std::vector<std::string>& runs) {
  std::error_code ignored;
  if (fs::exists(folder / "metrics.jsonl", ignored) || fs::exists(folder / "run.json", ignored)) {
    runs.push_back(folder);
  } else if (depth > 0) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
      if (entry.is_directory(ignored) && !entry.path().filename().string().starts_with('.'))
        collect_runs(entry.path(), depth - 1, runs);
    }
  }
}

class RunReader {
 public:
  explicit RunReader(const std::string& path) : path_(path) {}

  Json read() {
    if (fs::is_regular_file(path_)) {
      curves_ = read_curves(path_, notes_);
    } else if (fs::is_directory(path_)) {
      read_folder();
    } else {
      refuse("there is no run at {}; name a job's dump folder", path_.string());
    }
    for (const std::string& note : notes_) log_warning("{}", note);
    if (curves_.last_step == 0 && facts_.is_null() && timeline_.empty() && snapshot_.is_null()) {
      refuse("{} has no metrics to show; name a job's dump folder", path_.string());
    }
    return {{"name", path_.string()}, {"notes", notes_},       {"facts", facts_},
            {"curves", curves_.json}, {"timeline", timeline_}, {"snapshot", snapshot_},
            {"texts", texts_.json()}};
  }

 private:
  void read_folder() {
    if (fs::exists(path_ / "run.json")) use(path_ / "run.json", [&](const Element& run) { read_facts(run); });
    if (fs::is_regular_file(path_ / "metrics.jsonl")) {
      curves_ = read_curves(path_ / "metrics.jsonl", notes_);
    } else {
      notes_.push_back(fmt::format("{} has no metrics.jsonl", path_.string()));
    }
    read_traces();
    if (!snapshot_folder_) return;
    const auto snapshots = numbered_entries(path_ / *snapshot_folder_, "rank", "_memory_snapshot.json");
    if (snapshots.empty()) return;
    use(snapshots.begin()->second,
        [&](const Element& snapshot) { snapshot_ = snapshot_json(snapshot, texts_); });
  }

  void read_facts(const Element& run) {
    expect_known_version(run);
    traces_folder_ = std::string_view(run["traces_folder"]);
    snapshot_folder_.reset();
    if (!run["snapshot_folder"].is_null()) snapshot_folder_ = std::string_view(run["snapshot_folder"]);
    if (int64_t{run["first_step"]} == 1) started_ = run["started"];
    facts_ = Json::parse(simdjson::minify(run));
  }

  // The first rank of each pipeline stage, from the newest trace of a step that the curves have reached.
  void read_traces() {
    std::optional<fs::path> newest;
    for (const auto& [step, folder] : numbered_entries(path_ / traces_folder_, "iteration_", "")) {
      if (curves_.last_step > 0 && step > curves_.last_step && newest) break;
      if (!newest || fs::last_write_time(folder) >= fs::last_write_time(*newest)) newest = folder;
    }
    if (!newest) return;
    int64_t next_rank = 0;
    size_t shown = 0;
    std::optional<int64_t> origin;
    for (const auto& [rank, file] : numbered_entries(*newest, "rank", "_trace.json")) {
      if (rank < next_rank) continue;
      if (shown++ == kMostRanks) break;
      use(file, [&, own_rank = rank](const Element& trace) {
        const Element about = trace["otherData"];
        expect_known_version(about);
        const int64_t stages = std::max<int64_t>(about["pipeline_ranks"], 1);
        const int64_t stage_ranks = std::max<int64_t>(int64_t{about["ranks"]} / stages, 1);
        next_rank = round_up(own_rank + 1, stage_ranks);
        const int64_t base = trace["baseTimeNanoseconds"];
        if (base / 1'000'000 < started_) refuse("it is of an earlier run in this folder");
        const double shift = 1e-3 * static_cast<double>(base - origin.value_or(base));
        timeline_.push_back(
            rank_json(trace, shift, kMostSpans / std::min<size_t>(stages, kMostRanks), texts_));
        origin = origin.value_or(base);
      });
    }
  }

  // A file that cannot be used costs only its part of the page.
  void use(const fs::path& path, const std::function<void(const Element&)>& reader) {
    try {
      reader(JsonFile(path).root());
    } catch (const simdjson::simdjson_error& error) {
      notes_.push_back(fmt::format("Left out {}: it is damaged ({})", path.string(), error.what()));
    } catch (const Refusal& error) {
      notes_.push_back(fmt::format("Left out {}: {}", path.string(), error.what()));
    }
  }

  fs::path path_;
  std::string traces_folder_ = JobConfig::Profiling().save_traces_folder;
  std::optional<std::string> snapshot_folder_ = JobConfig::Profiling().save_memory_snapshot_folder;
  int64_t started_ = 0;  // in milliseconds since 1970; 0 if the run began with an earlier launch
  std::vector<std::string> notes_;
  TextTable texts_;
  Curves curves_;
  Json facts_;
  Json timeline_ = Json::array();
  Json snapshot_;
};

}  // namespace

Json read_run(const std::string& path) { return RunReader(path).read(); }

std::vector<std::string> find_runs(const std::string& path) {
  std::vector<std::string> runs;
  collect_runs(path, kDeepestRun, runs);
  std::ranges::sort(runs);
  return runs.empty() ? std::vector{path} : runs;
}

}  // namespace titan
