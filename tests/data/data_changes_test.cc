// Random changes to a corpus between resumes. Every token is another id, so each can be counted.
#include "torchtitan_cpp/data/data_changes.h"

#include <map>
#include <set>

#include "tests/data/corpus.h"
#include "tests/data/token_formats.h"
#include "torchtitan_cpp/data/corpus_stream.h"

namespace titan::testing {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLength = 5;

class ChangingCorpus {
 public:
  ChangingCorpus(unsigned seed, bool removes) : random_(seed), removes_(removes) {
    for (int i = 0; i < 4; ++i) append(new_name());
    if (seed % 4 != 0) order_.shuffle_seed = seed;
    order_.least_window_tokens = 1 + pick(200);
    order_.most_window_tokens = 20 + pick(300);
  }

  // Reads the first pass, resuming after every few samples.
  void read_a_pass() {
    for (int resumes = 0;; ++resumes) {
      const Dataset corpus = dataset_in(folder_.path());
      TokenSupply supply({.vocab_size = 1 << 20}, *bytes_, 1);
      position_ = carry_over(position_, {corpus}, kLength, false, supply).position;
      position_.corpora.resize(1);
      CorpusStream stream(corpus, order_, position_.corpora[0], supply, {});
      for (int64_t samples = 1 + pick(6); samples > 0; --samples) {
        if (!read_sample(stream)) return;
      }
      position_.corpora[0] = position_at(stream.mark(), corpus);
      if (position_.corpora[0].epoch > 0) return;
      if (resumes < 12) change();
    }
  }

  int64_t repeated() const {
    return std::ranges::count_if(reads_, [](const auto& token) { return token.second > 1; });
  }

  int64_t skipped() const {
    int64_t count = 0;
    for (const auto& [name, ids] : files_)
      count += std::ranges::count_if(ids, [&](int64_t id) { return !reads_.contains(id); });
    return count;
  }

  int64_t removals() const { return removals_; }

 private:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }
  std::string new_name() { return fmt::format("{:c}{:c}{}.bin", 'a' + pick(26), 'a' + pick(26), next_id_++); }

  // No two files ever have one size, by which unread ones are known.
  void append(const std::string& name) {
    std::vector<int64_t>& ids = files_[name];
    for (int64_t count = 10 + pick(50); count > 0 || !sizes_.insert(ids.size()).second; --count)
      ids.push_back(next_id_++);
    write_file(folder_, name, llm_c_file<uint32_t>(ids));
  }

  void change() {
    const std::string name = std::next(files_.begin(), pick(std::ssize(files_)))->first;
    const int64_t kind = pick(removes_ ? 6 : 5);
    if (kind == 0) append(new_name());
    if (kind == 1) append(name);
    if (kind == 2) {
      const std::string other = new_name();
      fs::rename(folder_ / name, folder_ / other);
      files_[other] = files_.extract(name).mapped();
    }
    if (kind == 3) order_.shuffle_seed = pick(2) == 0 ? std::nullopt : std::optional(pick(9));
    if (kind == 5 && files_.size() > 1) {
      fs::remove(folder_ / name);
      files_.erase(name);
      ++removals_;
    }
  }

  // False once the pass has ended. Its last sample is filled from the next, with the start of some file.
  bool read_sample(CorpusStream& stream) {
    Ids sample(kLength);
    stream.next(sample);
    const CorpusMark mark = stream.mark();
    const bool has_ended = mark.pass->start.epoch > 0;
    if (has_ended && mark.window.taken > 0) return false;
    for (const int64_t id : sample) {
      if (!has_ended || !reads_.contains(id)) ++reads_[id];
    }
    return !has_ended;
  }

  std::mt19937 random_;
  bool removes_;
  TemporaryFolder folder_;
  std::unique_ptr<Tokenizer> bytes_ = load_tokenizer("");
  SampleOrder order_{kLength};
  std::map<std::string, std::vector<int64_t>> files_;
  std::set<size_t> sizes_;
  int64_t next_id_ = 0;
  int64_t removals_ = 0;
  DataPosition position_;
  std::map<int64_t, int> reads_;
};

// The end of a pass repeats less than a sample from the next, and may do so again if the pass then grows.
TEST(DataChanges, AddingAppendingRenamingAndReshufflingReadEveryTokenOnce) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    ChangingCorpus corpus(seed, false);
    corpus.read_a_pass();
    ASSERT_EQ(corpus.skipped(), 0) << seed;
    ASSERT_LT(corpus.repeated(), 2 * kLength) << seed;
  }
}

TEST(DataChanges, RemovingAFileCostsOnlyTheSamplesAtItsEdges) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    ChangingCorpus corpus(seed, true);
    corpus.read_a_pass();
    ASSERT_LE(corpus.skipped(), 2 * (kLength - 1) * corpus.removals()) << seed;
    ASSERT_LT(corpus.repeated(), 2 * kLength) << seed;
  }
}

}  // namespace
}  // namespace titan::testing
