#include "torchtitan_cpp/report/curves.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <span>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

constexpr int64_t kMostPoints = 2000;
constexpr std::array kKeys = {"loss",        "validation_loss",   "grad_norm",
                              "lr",          "tokens_per_second", "peak_memory_bytes",
                              "tokens_seen", "aux_loss"};

struct Sample {
  int64_t step = 0;
  double value = 0;
};

// [last step, mean, least, greatest], so that a spike survives.
Json merged_point(std::span<const Sample> samples) {
  double mean = 0;
  for (const Sample& sample : samples) mean += sample.value / static_cast<double>(samples.size());
  const auto [least, greatest] = std::ranges::minmax(samples, {}, &Sample::value);
  return {samples.back().step, significant_digits(mean, 6), significant_digits(least.value, 6),
          significant_digits(greatest.value, 6)};
}

Json curve_json(std::vector<Sample> samples) {
  const int64_t merged = ceil_div(std::ssize(samples), kMostPoints);
  Json points = Json::array();
  for (std::span<const Sample> rest = samples; !rest.empty();) {
    const auto count = std::min<size_t>(merged, rest.size());
    points.push_back(merged_point(rest.first(count)));
    rest = rest.subspan(count);
  }
  const double last = samples.back().value;
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle, {}, &Sample::value);
  return {{"last", last}, {"median", middle->value}, {"merged", merged}, {"points", points}};
}

class CurveReader {
 public:
  // Returns whether it was a line of metrics.
  bool add(const std::string& line) {
    simdjson::dom::object object;
    int64_t step = 0;
    if (parser_.parse(line).get(object) != simdjson::SUCCESS) return false;
    if (object["step"].get(step) != simdjson::SUCCESS || step < 1) return false;
    if (step <= last_step_) rewind_to(step);
    last_step_ = step;
    if (object["initial_validation_loss"].is_number()) samples_.clear();  // the run has begun again
    add_value("validation_loss", 0, object["initial_validation_loss"]);
    for (const char* key : kKeys) add_value(key, step, object[key]);
    for (const auto& [name, loss] : members_of(object["initial_validation_losses"]))
      add_value("set " + name, 0, loss);
    for (const auto& [name, loss] : members_of(object["validation_losses"]))
      add_value("set " + name, step, loss);
    for (const auto& [name, corpus] : members_of(object["corpora"]))
      add_value("corpus " + name, step, corpus["loss"]);
    for (const auto& [layer, imbalance] : members_of(object["expert_imbalance"]))
      add_value("imbalance layer " + layer, step, imbalance);
    return true;
  }

  Curves finish() && {
    if (last_step_ == 0) return {};
    Json json = {{"last_step", last_step_}, {"rewinds", rewinds_}};
    for (auto& [key, samples] : samples_) {
      if (!samples.empty()) json[key] = curve_json(std::move(samples));
    }
    return {json, last_step_};
  }

 private:
  using Element = simdjson::simdjson_result<simdjson::dom::element>;

  static std::vector<std::pair<std::string, Element>> members_of(const Element& element) {
    std::vector<std::pair<std::string, Element>> members;
    if (simdjson::dom::object object; element.get(object) == simdjson::SUCCESS) {
      for (const auto [name, value] : object) members.emplace_back(name, simdjson::dom::element(value));
    }
    return members;
  }

  void add_value(const std::string& key, int64_t step, const Element& element) {
    if (double value = 0; element.get(value) == simdjson::SUCCESS) samples_[key].push_back({step, value});
  }

  void rewind_to(int64_t step) {
    for (auto& [key, samples] : samples_) {
      while (!samples.empty() && samples.back().step >= step) samples.pop_back();
    }
    while (!rewinds_.empty() && rewinds_.back() >= step) rewinds_.pop_back();
    rewinds_.push_back(step);
  }

  simdjson::dom::parser parser_;
  std::map<std::string, std::vector<Sample>> samples_;
  std::vector<int64_t> rewinds_;
  int64_t last_step_ = 0;
};

}  // namespace

Curves read_curves(const std::string& path, std::vector<std::string>& notes) {
  std::ifstream file(path);
  if (!file) refuse("cannot read {}", path);
  CurveReader reader;
  int64_t number = 0;
  int64_t first_damaged = 0;
  int64_t damaged = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    if (line.empty() || reader.add(line) || file.eof()) continue;
    if (damaged++ == 0) first_damaged = number;
  }
  if (file.bad()) refuse("cannot read {} beyond line {}", path, number);
  if (damaged > 0) {
    notes.push_back(fmt::format("Skipped {} damaged {} of {}, from line {} on", format_count(damaged),
                                damaged == 1 ? "line" : "lines", path, first_damaged));
  }
  return std::move(reader).finish();
}

}  // namespace titan
