#include "torchtitan_cpp/data/data_loader.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/data/corpus_stream.h"
#include "torchtitan_cpp/data/encode_file.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan {

struct LoadedStep {
  std::vector<int32_t> tokens;
  int64_t samples_consumed = 0;
  std::vector<CorpusMark> marks;
  std::vector<int64_t> epochs;  // by corpus
  int64_t samples_in_first_pass = 0;
  StepContent content;
};

namespace {

constexpr size_t kStepsAhead = 4;

// The job's one sequence of samples, cut into steps.
class StepReader {
 public:
  StepReader(const LoaderOptions& options, const Tokenizer& tokenizer, const DataPosition& start,
             const std::stop_token& stop)
      : options_(options),
        marks_(document_marks(tokenizer, options.tokens.rules)),
        stop_(stop),
        supply_(options.tokens, tokenizer, options.local_ranks),
        samples_consumed_(start.samples_consumed) {
    const SampleOrder order{options.seq_len + 1, options.shuffle_seed};
    for (size_t i = 0; i < options.corpora.size(); ++i) {
      streams_.emplace_back(options.corpora[i], order,
                            start.corpora.empty() ? CorpusPosition() : start.corpora[i], supply_, stop,
                            options.takes_digests);
      if (options.starts_early) streams_.back().start_early();
    }
    for (int64_t i = 0; i < start.samples_to_skip; ++i) next_sample(next_corpus(), {});
  }

  LoadedStep next_step() {
    const int64_t share = options_.sharding.global_batch / options_.sharding.dp_size;
    const int64_t length = options_.seq_len + 1;
    LoadedStep step{.tokens = std::vector<int32_t>(share * length, kPadding),
                    .content = {std::vector<SampleCounts>(streams_.size()), std::vector<int32_t>(share)}};
    for (int64_t i = 0; i < options_.sharding.global_batch && samples_consumed_ < options_.last_sample; ++i) {
      const size_t corpus = next_corpus();
      std::span<int32_t> out;
      if (i / share == options_.sharding.dp_rank) {
        out = std::span(step.tokens).subspan(i % share * length, length);
        step.content.corpora[i % share] = static_cast<int32_t>(corpus);
      }
      step.content.by_corpus[corpus] += next_sample(corpus, out);
      if (streams_[corpus].epoch() == 0) ++step.samples_in_first_pass;
    }
    step.content.own_labels = count_labels(step.tokens, options_.seq_len);
    step.samples_consumed = samples_consumed_;
    for (const CorpusStream& stream : streams_) {
      step.marks.push_back(stream.mark());
      step.epochs.push_back(stream.epoch());
    }
    return step;
  }

 private:
  // Sainte-Laguë's rule: corpus i is due for its n-th sample at time (n - 1/2) / weight. Of those due at
  // once, the first goes first.
  size_t next_corpus() const {
    const auto due = [&](size_t i) {
      return (static_cast<double>(streams_[i].samples()) + 0.5) / options_.corpora[i].weight;
    };
    size_t best = 0;
    for (size_t i = 1; i < streams_.size(); ++i) {
      if (due(i) < due(best)) best = i;
    }
    return best;
  }

  SampleCounts next_sample(size_t corpus, std::span<int32_t> out) {
    if (stop_.stop_requested()) throw Cancelled();
    const SampleCounts counts = streams_[corpus].next(out);
    ++samples_consumed_;
    if (options_.tokens.masks_documents && !options_.corpora[corpus].has_examples()) marks_.flag(out);
    if (!out.empty() && options_.max_documents > 0) refuse_too_many_documents(out);
    return counts;
  }

  void refuse_too_many_documents(std::span<const int32_t> sample) const {
    const int64_t documents =
        1 + std::ranges::count_if(sample.subspan(1, options_.seq_len - 1), begins_document);
    if (documents <= options_.max_documents) return;
    refuse(
        "a sequence of {} holds {} documents, but attention was planned for {}; raise "
        "training.max_documents_per_sequence",
        describe(options_.corpora), documents, options_.max_documents);
  }

  const LoaderOptions& options_;
  DocumentMarks marks_;
  std::stop_token stop_;
  TokenSupply supply_;
  std::vector<CorpusStream> streams_;
  int64_t samples_consumed_;
};

}  // namespace

SampleCounts StepContent::total() const {
  SampleCounts all;
  for (const SampleCounts& counts : by_corpus) all += counts;
  return all;
}

class DataLoader::Prefetcher {
 public:
  Prefetcher(const LoaderOptions& options, const Tokenizer& tokenizer, const DataPosition& start)
      : thread_([=, this, &options, &tokenizer](const std::stop_token& stop) {
          run(options, tokenizer, start, stop);
        }) {}

  State wait(double seconds) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return is_settled(); });
    if (!is_settled()) return State::kBusy;
    return steps_.empty() ? State::kFailed : State::kReady;
  }

  LoadedStep take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_settled(); });
    if (steps_.empty()) std::rethrow_exception(fault_);
    LoadedStep step = std::move(steps_.front());
    steps_.pop_front();
    changed_.notify_all();
    return step;
  }

 private:
  bool is_settled() const { return !steps_.empty() || fault_; }

  void run(const LoaderOptions& options, const Tokenizer& tokenizer, const DataPosition& start,
           const std::stop_token& stop) {
    try {
      StepReader reader(options, tokenizer, start, stop);
      while (!stop.stop_requested()) {
        LoadedStep step = reader.next_step();
        std::unique_lock lock(mutex_);
        steps_.push_back(std::move(step));
        changed_.notify_all();
        changed_.wait(lock, stop, [&] { return steps_.size() < kStepsAhead; });
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      fault_ = std::current_exception();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<LoadedStep> steps_;
  std::exception_ptr fault_;
  std::jthread thread_;  // last, so that it stops before the rest is destroyed
};

DataLoader::DataLoader(LoaderOptions options, const Tokenizer& tokenizer, DataPosition start)
    : options_(std::move(options)),
      tokenizer_(&tokenizer),
      description_(describe(options_.corpora)),
      start_(std::move(start)),
      epochs_(options_.corpora.size()) {
  options_.tokens.layout.sample_tokens = options_.seq_len + 1;
  options_.tokens.layout.shuffle_seed = options_.shuffle_seed;
  const Sharding& sharding = options_.sharding;
  check(sharding.dp_rank >= 0 && sharding.dp_rank < sharding.dp_size && sharding.global_batch > 0 &&
            sharding.global_batch % sharding.dp_size == 0,
        "rank {} of {} cannot take a share of {} samples", sharding.dp_rank, sharding.dp_size,
        sharding.global_batch);
  check(!epochs_.empty() && (start_.corpora.empty() || start_.corpora.size() >= epochs_.size()),
        "a position in {} corpora does not suit {}", start_.corpora.size(), epochs_.size());
  for (size_t i = 0; i < epochs_.size() && !start_.corpora.empty(); ++i) epochs_[i] = start_.corpora[i].epoch;
  prefetcher_ = std::make_unique<Prefetcher>(options_, tokenizer, start_);
}

DataLoader::~DataLoader() = default;

DataLoader::State DataLoader::wait(double seconds) { return prefetcher_->wait(seconds); }

std::vector<int32_t> DataLoader::next_step() {
  LoadedStep step = prefetcher_->take();
  for (size_t i = 0; i < epochs_.size(); ++i) {
    if (!options_.logs_new_passes || step.epochs[i] <= epochs_[i]) continue;
    log_warning("the data has ended and starts again: this is pass {} over {}", step.epochs[i] + 1,
                options_.corpora[i].name);
  }
  epochs_ = std::move(step.epochs);
  samples_consumed_ = step.samples_consumed;
  marks_ = std::move(step.marks);
  samples_in_first_pass_ = step.samples_in_first_pass;
  content_ = std::move(step.content);
  return std::move(step.tokens);
}

DataPosition DataLoader::position() const {
  if (marks_.empty()) return start_;
  DataPosition position{samples_consumed_, 0, start_.corpora};
  position.corpora.resize(std::max(position.corpora.size(), marks_.size()));
  for (size_t i = 0; i < marks_.size(); ++i)
    position.corpora[i] = position_at(marks_[i], options_.corpora[i]);
  return position;
}

std::string DataLoader::place() const {
  std::string text;
  for (size_t i = 0; i < marks_.size(); ++i) {
    const CorpusMark& mark = marks_[i];
    text += fmt::format("{} {} {} ", mark.pass->start.epoch, mark.first, mark.token);
    if (!mark.last_tokens) continue;
    // Some ranks may have only the head of a file of which others know the length.
    const bool may_be_head = !options_.shuffle_seed && mark.pass->start.files.empty() &&
                             mark.pass->start.epoch == 0 && mark.last == 0 &&
                             mark.end <= FileHead::kMostTokens &&
                             FileHead::suits(options_.corpora[i].files.front());
    text += may_be_head ? digest_of_tokens(*mark.last_tokens, mark.end)
                        : std::to_string(mark.last_tokens->size());
    text += '\n';
  }
  return text;
}

void DataLoader::restart() {
  if (marks_.empty() && start_ == DataPosition()) return;
  prefetcher_.reset();
  start_ = {};
  marks_.clear();
  std::ranges::fill(epochs_, 0);
  samples_in_first_pass_ = 0;
  prefetcher_ = std::make_unique<Prefetcher>(options_, *tokenizer_, start_);
}

}  // namespace titan
