#include "parallelisms/pipeline_csv.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <set>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/text_encoding.h"

namespace titan {
namespace {

// The pieces between any of the separators, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

// An action has only letters and digits, so whatever a spreadsheet puts between cells will do.
std::vector<std::vector<std::string_view>> rows_of(std::string_view text) {
  std::vector<std::vector<std::string_view>> rows;
  for (const std::string_view line : split(text, "\r\n")) {
    std::vector<std::string_view> cells = split(line, ",;|\t \"'");
    if (!cells.empty() && !cells.front().starts_with("SEP=")) rows.push_back(std::move(cells));
  }
  return rows;
}

std::optional<int> parse_index(std::string_view digits) {
  uint16_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional<int>(value)
                                                                      : std::nullopt;
}

Action parse_action(std::string_view cell, size_t rank) {
  const size_t letter = cell.find_first_of(kActionLetters);
  if (letter != std::string_view::npos) {
    const std::optional<int> stage = parse_index(cell.substr(0, letter));
    const std::optional<int> microbatch = parse_index(cell.substr(letter + 1));
    if (stage && microbatch)
      return {static_cast<ActionKind>(kActionLetters.find(cell[letter])), *stage, *microbatch};
  }
  refuse(
      "rank {}'s \"{}\" is not an action. Write a stage, then F, B, I or W, then a microbatch, as in 2F0; "
      "leave "
      "out sends, receives and FSDP's traffic, which are derived",
      rank, cell.substr(0, 40));
}

void require_passes(const std::set<Action>& listed, size_t rank, int stage, int microbatch) {
  const auto has = [&](ActionKind kind) { return listed.contains({kind, stage, microbatch}); };
  const auto name = [&](ActionKind kind) { return describe(Action{kind, stage, microbatch}); };
  using enum ActionKind;
  if (!has(kForward)) refuse("rank {} lacks {}", rank, name(kForward));
  if (!has(kBackward) && !has(kInputGradient) && !has(kWeightGradient)) {
    refuse("rank {} lacks {}, or {} and {}", rank, name(kBackward), name(kInputGradient),
           name(kWeightGradient));
  }
  for (const ActionKind half : {kInputGradient, kWeightGradient}) {
    if (has(kBackward) && has(half)) {
      refuse("rank {} has both {} and {}; B is I and W together", rank, name(kBackward), name(half));
    }
    if (!has(kBackward) && !has(half)) refuse("rank {} lacks {}", rank, name(half));
  }
}

CsvSchedule parse_schedule(std::string text, int ranks) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
  const std::vector<std::vector<std::string_view>> lines = rows_of(text);
  if (std::ssize(lines) != ranks) {
    refuse("it has a line for each of {} ranks, but parallelism.pipeline_parallel_degree = {}", lines.size(),
           ranks);
  }
  CsvSchedule schedule{.orders = ActionOrders(ranks)};
  std::set<Action> listed;
  std::map<int, size_t> rank_of_stage;
  for (size_t rank = 0; rank < lines.size(); ++rank) {
    for (const std::string_view cell : lines[rank]) {
      const Action action = parse_action(cell, rank);
      const size_t owner = rank_of_stage.try_emplace(action.stage, rank).first->second;
      if (owner != rank)
        refuse("rank {} has {}, but stage {} is on rank {}", rank, cell, action.stage, owner);
      if (!listed.insert(action).second) refuse("rank {} has {} twice", rank, cell);
      schedule.orders[rank].push_back(action);
      schedule.stages = std::max(schedule.stages, action.stage + 1);
      schedule.microbatches = std::max(schedule.microbatches, action.microbatch + 1);
    }
    if (schedule.orders[rank].empty()) refuse("rank {} has no action", rank);
  }
  for (int stage = 0; stage < schedule.stages; ++stage) {
    const auto owner = rank_of_stage.lower_bound(stage);
    if (owner->first != stage)
      refuse("rank {} has stage {}, but no rank has stage {}", owner->second, owner->first, stage);
    for (int microbatch = 0; microbatch < schedule.microbatches; ++microbatch)
      require_passes(listed, owner->second, stage, microbatch);
  }
  time_actions(schedule.orders, std::vector<StageCost>(schedule.stages));  // refuses a deadlock
  return schedule;
}

}  // namespace

CsvSchedule read_schedule_csv(const std::string& path, int ranks) {
  try {
    return parse_schedule(decode_text(read_small_file(path), path), ranks);
  } catch (const Refusal& refusal) {
    refuse("parallelism.pipeline_parallel_schedule_csv = \"{}\": {}", path, refusal.what());
  }
}

}  // namespace titan
