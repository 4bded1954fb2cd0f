#include "torchtitan_cpp/data/tokenize_ahead.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <thread>

#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/encode_file.h"
#include "torchtitan_cpp/data/progress_bar.h"

namespace titan {
namespace {

// A file's threads take turns at reading it, so further cores are better spent on further files.
constexpr int kThreadsPerFile = 8;

void append_id(std::string& text, int32_t id, bool is_open, bool begins, bool ends) {
  if (begins && is_open) text += "]\n";
  text += begins ? '[' : ',';
  text += fmt::format_int(id).c_str();
  if (ends) text += "]\n";
}

// Returns the number of documents, and prints them unless `out` is null. One ends with EOS,
// or before BOS: token files may have either alone, and the two may be one id.
int64_t scan_documents(const TokenFile& tokens, const Tokenizer& tokenizer, const TextRules& rules,
                       std::FILE* out) {
  constexpr int64_t kBlockTokens = int64_t{1} << 16;
  const int32_t bos = rules.adds_bos || !tokens.text() ? tokenizer.bos() : kNoToken;
  const int32_t eos = tokenizer.eos();
  int64_t documents = 0;
  bool is_open = false;
  std::vector<int32_t> ids;
  std::string text;
  for (int64_t first = 0; first < tokens.size(); first += kBlockTokens) {
    ids.resize(std::min(kBlockTokens, tokens.size() - first));
    tokens.read(first, ids);
    text.clear();
    for (const int32_t id : ids) {
      const bool begins = !is_open || (id == bos && id != eos);
      const bool ends = id == eos && (!begins || id != bos);
      documents += begins ? 1 : 0;
      if (out != nullptr) append_id(text, id, is_open, begins, ends);
      is_open = !ends;
    }
    if (out == nullptr) continue;
    if (is_open && first + kBlockTokens >= tokens.size()) text += "]\n";
    check(std::fwrite(text.data(), 1, text.size(), out) == text.size(), "cannot write the token ids");
  }
  return documents;
}

void print_text(const TokenCache& cache, const DataFile& file, std::FILE* out) {
  bool is_open = false;
  cache.list_documents(file, usable_cores(), [&](std::span<const int32_t> ids, double) {
    std::string text;
    for (const int32_t id : ids) {
      if (id == kNoToken) {
        text += "]\n";
      } else {
        append_id(text, id, false, !is_open, false);
      }
      is_open = id != kNoToken;
    }
    check(std::fwrite(text.data(), 1, text.size(), out) == text.size(), "cannot write the token ids");
  });
}

// The totals and the progress bar, for several threads.
class Tally {
 public:
  Tally(const Dataset& dataset, const TextRules& rules)
      : dataset_(dataset),
        adds_bos_(rules.adds_bos),
        fractions_(dataset.files.size()),
        bar_("Tokenizing " + dataset.name) {
    for (const DataFile& file : dataset.files) size_ += size_of(file);
  }

  void advance(size_t file, double fraction) {
    const std::scoped_lock lock(mutex_);
    done_ += (fraction - std::exchange(fractions_[file], fraction)) * size_of(dataset_.files[file]);
    bar_.show(done_ / size_);
  }

  void finish(size_t file, const TokenFile& tokens, int64_t documents) {
    advance(file, 1);
    const std::scoped_lock lock(mutex_);
    totals_.documents += documents;
    totals_.tokens += tokens.size();
    totals_.nulls += tokens.text().value_or(TextCounts()).nulls;
    has_text_ = has_text_ || tokens.has_text(adds_bos_);
  }

  DatasetTotals totals() const {
    if (!has_text_) refuse("{} is empty: it holds no text", dataset_.name);
    return totals_;
  }

 private:
  // Files that are yet to be fetched count alike.
  static double size_of(const DataFile& file) { return static_cast<double>(file.bytes + 1); }

  const Dataset& dataset_;
  bool adds_bos_;
  std::mutex mutex_;
  std::vector<double> fractions_;
  double size_ = 0;
  double done_ = 0;
  ProgressBar bar_;
  DatasetTotals totals_;
  bool has_text_ = false;
};

// Calls `work` with each number below `count`, on `lanes` threads. The first exception stops the others.
void share_out(size_t count, int lanes, const std::function<void(size_t, const std::stop_token&)>& work) {
  std::atomic<size_t> next = 0;
  std::stop_source failed;
  std::exception_ptr fault;
  std::vector<std::jthread> threads(lanes);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      try {
        for (size_t i = next++; i < count && !failed.stop_requested(); i = next++)
          work(i, failed.get_token());
      } catch (...) {
        if (failed.request_stop()) fault = std::current_exception();
      }
    });
  }
  threads.clear();
  if (fault) std::rethrow_exception(fault);
}

}  // namespace

DatasetTotals tokenize_ahead(const Dataset& dataset, const TokenOptions& options,
                             const Tokenizer& tokenizer) {
  const TokenCache cache(options, tokenizer);
  const int cores = usable_cores();
  const auto lanes = static_cast<int>(std::min(std::ssize(dataset.files), ceil_div(cores, kThreadsPerFile)));
  const auto threads = static_cast<int>(ceil_div(cores, lanes));
  Tally tally(dataset, options.rules);
  std::vector<uint8_t> is_done(dataset.files.size());
  // The first round passes over the files that other processes are working on.
  for (const auto open : {&TokenCache::try_open, &TokenCache::open}) {
    share_out(dataset.files.size(), lanes, [&](size_t i, const std::stop_token& stop) {
      if (is_done[i] != 0) return;
      const auto tokens = (cache.*open)(
          dataset, dataset.files[i], {threads, stop, [&](double fraction) { tally.advance(i, fraction); }});
      if (!tokens) return;
      const std::optional<TextCounts>& text = tokens->text();
      tally.finish(i, *tokens,
                   text ? text->documents : scan_documents(*tokens, tokenizer, options.rules, nullptr));
      is_done[i] = 1;
    });
  }
  return tally.totals();
}

DatasetTotals print_documents(const Dataset& dataset, const TokenOptions& options, const Tokenizer& tokenizer,
                              std::FILE* out) {
  const TokenCache cache(options, tokenizer);
  Tally tally(dataset, options.rules);
  for (size_t i = 0; i < dataset.files.size(); ++i) {
    const auto tokens =
        cache.open(dataset, dataset.files[i],
                   {usable_cores(), {}, [&](double fraction) { tally.advance(i, fraction); }});
    const std::optional<TextCounts>& text = tokens->text();
    const bool has_markers = text && !options.rules.markers.empty();
    if (has_markers) print_text(cache, dataset.files[i], out);
    tally.finish(i, *tokens,
                 has_markers ? text->documents : scan_documents(*tokens, tokenizer, options.rules, out));
  }
  check(std::fflush(out) == 0, "cannot write the token ids");
  return tally.totals();
}

}  // namespace titan
