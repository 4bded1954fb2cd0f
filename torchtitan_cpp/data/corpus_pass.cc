#include "torchtitan_cpp/data/corpus_pass.h"

#include <algorithm>
#include <numeric>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// A window that ended its pass has a last sample that reaches into the next pass. If that sample is used and
// the pass has since grown, this many tokens must be kept from it.
int64_t used_spill(const CorpusPosition& at) {
  int64_t spill = at.window.samples * at.window.sample_tokens;
  for (const Stretch& stretch : at.open) spill -= stretch.end - stretch.first;
  if (spill <= 0) return 0;
  const Permutation order = window_order(at.window);
  for (int64_t i = 0; i < at.window.taken; ++i) {
    if (order[i] == at.window.samples - 1) return spill;
  }
  return 0;
}

}  // namespace

std::vector<int64_t> file_order(const Dataset& dataset, std::optional<int64_t> shuffle_seed, int64_t epoch) {
  std::vector<int64_t> order(dataset.files.size());
  std::iota(order.begin(), order.end(), 0);
  if (!shuffle_seed) return order;
  const Permutation permutation(std::ssize(order), {*shuffle_seed, epoch});
  for (int64_t& file : order) file = permutation[file];
  return order;
}

std::string digest_of_tokens(const TokenFile& tokens, int64_t count) {
  constexpr int64_t kRuns = 8;
  constexpr int64_t kRunTokens = 128;
  constexpr int64_t kUnsettled = 8;
  if (count > tokens.size()) return "";
  count = std::max<int64_t>(0, count - kUnsettled);
  std::vector<int32_t> run(std::min(count, kRunTokens));
  Checksum checksum;
  try {
    for (int64_t i = 0; i < kRuns; ++i) {
      tokens.read((count - std::ssize(run)) * i / (kRuns - 1), run);
      checksum.add({reinterpret_cast<const char*>(run.data()), std::span(run).size_bytes()});
    }
  } catch (const Error&) {
    return "";  // the rank that needs those tokens reports it
  }
  return checksum.hex();
}

CorpusPass::CorpusPass(const Dataset& dataset, std::optional<int64_t> shuffle_seed, CorpusPosition from)
    : start(std::move(from)), order(start.open) {
  check(start.files.empty() || start.files.size() >= dataset.files.size(), "a position does not suit {}",
        dataset.name);
  std::vector<Stretch> rest;
  for (const int64_t file : file_order(dataset, shuffle_seed, start.epoch)) {
    const FileProgress* progress = start.files.empty() ? nullptr : &start.files[file];
    if (progress == nullptr || !progress->read) {
      rest.push_back({file});
    } else if (*progress->read < progress->tokens) {
      rest.push_back({file, *progress->read});
    }
  }
  const int64_t last_open = order.empty() ? Stretch::kHole : order.back().file;
  std::ranges::stable_sort(
      rest, {}, [&](const Stretch& each) { return std::pair(each.file != last_open, each.first == 0); });
  if (const int64_t spill = used_spill(start); spill > 0 && !rest.empty())
    order.push_back({Stretch::kHole, 0, spill});
  for (const Stretch& stretch : rest) {
    if (!order.empty() && order.back().file == stretch.file) {
      order.back().end = Stretch::kToTheEnd;
    } else {
      order.push_back(stretch);
    }
  }
  after.resize(order.size());
}

CorpusPosition position_at(const CorpusMark& mark, const Dataset& dataset) {
  const CorpusPass& pass = *mark.pass;
  CorpusPosition position = pass.start;
  position.name = dataset.name;
  position.weight = dataset.weight;
  position.samples = mark.samples;
  if (!mark.has_begun) return position;
  position.place += mark.first;
  position.window = mark.window;
  position.open.clear();
  if (position.files.empty()) {
    for (const DataFile& file : dataset.files) position.files.push_back({file.path, file.bytes});
  }
  for (int64_t i = 0; i <= mark.last; ++i) {
    Stretch stretch = pass.order[i];
    if (stretch.file != Stretch::kHole) {
      FileProgress& file = position.files[stretch.file] = mark.is_in_head ? pass.in_head : pass.after[i];
      if (i == mark.last) {
        file.read = mark.end;
        file.token_digest = digest_of_tokens(*mark.last_tokens, mark.end);
      }
      stretch.end = file.read.value_or(0);
    }
    if (i == mark.first) stretch.first = mark.token;
    if (i == mark.last) stretch.end = mark.end;
    if (i >= mark.first) position.open.push_back(stretch);
  }
  return position;
}

}  // namespace titan
