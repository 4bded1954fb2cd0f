#include "torchtitan_cpp/data/data_loader.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/sample_stream.h"

namespace titan {
namespace {

constexpr size_t kStepsAhead = 4;

// Parsing this much takes milliseconds, and finds what is wrong with a corpus as a whole before training
// starts.
constexpr int64_t kBytesCheckedAtStart = int64_t{8} << 20;

// A host is taken to run up to eight ranks, all of which encode the same text.
int encoding_threads(int64_t ranks) {
  constexpr int64_t kRanksPerHost = 8;
  constexpr int64_t kMostThreads = 16;
  cpu_set_t cores{};
  const int64_t available = sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
  return static_cast<int>(std::clamp<int64_t>(available / std::min(ranks, kRanksPerHost), 1, kMostThreads));
}

void check_start_of(const Dataset& dataset, const Tokenizer& tokenizer) {
  constexpr int64_t kCostOfOpening = int64_t{1}
                                     << 15;  // in bytes, so that many small files end the check too
  int64_t cost = 0;
  bool has_text = false;
  for (const DataFile& file : dataset.files) {
    DocumentReader reader(file, tokenizer, {});
    cost += kCostOfOpening;
    while (const std::optional<TextPiece> piece = reader.next()) {
      has_text = has_text || !piece->text.empty();
      cost += std::ssize(piece->text);
      if (has_text && cost >= kBytesCheckedAtStart) return;
    }
  }
  if (!has_text) refuse("training.dataset_path: {} is empty: it holds no text", dataset.name);
}

std::string describe(const Dataset& dataset) {
  const size_t files = dataset.files.size();
  return fmt::format("{} ({} file{}, {})", dataset.name, files, files == 1 ? "" : "s",
                     format_bytes(dataset.bytes));
}

}  // namespace

class DataLoader::Prefetcher {
 public:
  struct Step {
    std::vector<int32_t> tokens;
    DataPosition end;
  };

  Prefetcher(SampleStream samples, const Sharding& sharding, int64_t first_sample)
      : samples_(std::move(samples)),
        sharding_(sharding),
        thread_([this, first_sample](const std::stop_token& stop) { run(first_sample, stop); }) {}

  Step take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !steps_.empty() || fault_; });
    if (steps_.empty()) std::rethrow_exception(fault_);
    Step step = std::move(steps_.front());
    steps_.pop_front();
    changed_.notify_all();
    return step;
  }

 private:
  Step read_step(const std::stop_token& stop) {
    const int64_t share = sharding_.global_batch / sharding_.dp_size;
    Step step;
    for (int64_t i = 0; i < sharding_.global_batch && !stop.stop_requested(); ++i) {
      const std::span<const int32_t> sample = samples_.next();
      if (i / share == sharding_.dp_rank) step.tokens.insert(step.tokens.end(), sample.begin(), sample.end());
    }
    step.end = samples_.position();
    return step;
  }

  void run(int64_t first_sample, const std::stop_token& stop) {
    try {
      while (samples_.position().samples_consumed < first_sample && !stop.stop_requested()) samples_.next();
      while (!stop.stop_requested()) {
        Step step = read_step(stop);
        std::unique_lock lock(mutex_);
        steps_.push_back(std::move(step));
        changed_.notify_all();
        changed_.wait(lock, stop, [&] { return steps_.size() < kStepsAhead; });
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      fault_ = std::current_exception();
      changed_.notify_all();
    }
  }

  SampleStream samples_;
  Sharding sharding_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Step> steps_;
  std::exception_ptr fault_;
  std::jthread thread_;  // last, so that it stops before the rest is destroyed
};

DataLoader::DataLoader(const JobConfig& config, const Tokenizer& tokenizer, Sharding sharding,
                       int64_t samples_consumed)
    : DataLoader(config, tokenizer, sharding, DataPosition{.samples_consumed = samples_consumed}) {}

DataLoader::DataLoader(const JobConfig& config, const Tokenizer& tokenizer, Sharding sharding,
                       const DataPosition& position)
    : position_(position) {
  check(sharding.dp_rank >= 0 && sharding.dp_rank < sharding.dp_size && sharding.global_batch > 0 &&
            sharding.global_batch % sharding.dp_size == 0,
        "rank {} of {} cannot take a share of {} samples", sharding.dp_rank, sharding.dp_size,
        sharding.global_batch);
  Dataset dataset = find_dataset(config.training);
  check_start_of(dataset, tokenizer);
  description_ = describe(dataset);

  SampleOrder order{.sample_tokens = config.training.seq_len + 1};
  if (config.training.shuffle) order.shuffle_seed = config.debug.seed;
  const int64_t ranks = sharding.dp_size * config.parallelism.tensor_parallel_degree *
                        config.parallelism.context_parallel_degree *
                        config.parallelism.pipeline_parallel_degree;
  prefetcher_ = std::make_unique<Prefetcher>(
      SampleStream(std::move(dataset), tokenizer, order, encoding_threads(ranks), position), sharding,
      position.samples_consumed);
}

DataLoader::~DataLoader() = default;

std::vector<int32_t> DataLoader::next_step() {
  Prefetcher::Step step = prefetcher_->take();
  const int64_t epoch = step.end.window.text.epoch;
  if (epoch > position_.window.text.epoch) {
    log_warning("the data has ended and starts again: this is pass {} over {}", epoch + 1, description_);
  }
  position_ = step.end;
  return std::move(step.tokens);
}

DatasetTotals tokenize_dataset(const JobConfig& config, const Tokenizer& tokenizer, std::FILE* print_to) {
  Dataset dataset = find_dataset(config.training);
  check_start_of(dataset, tokenizer);
  PieceStream pieces(std::move(dataset), tokenizer, std::nullopt, encoding_threads(1), {});

  DatasetTotals totals;
  bool within_document = false;
  std::string printed;
  while (const std::optional<TokenPiece> piece = pieces.next()) {
    totals.tokens += std::ssize(piece->ids);
    totals.documents += piece->ends_document ? 1 : 0;
    if (print_to == nullptr) continue;
    printed.clear();
    for (const int32_t id : piece->ids) {
      printed += std::exchange(within_document, true) ? ',' : '[';
      printed += fmt::format_int(id).c_str();
    }
    if (piece->ends_document) printed += "]\n";
    within_document = !piece->ends_document;
    check(std::fwrite(printed.data(), 1, printed.size(), print_to) == printed.size(),
          "cannot write the token ids");
  }
  check(print_to == nullptr || std::fflush(print_to) == 0, "cannot write the token ids");
  return totals;
}

}  // namespace titan
