#include "tests/saving/thread_job.h"

#include <algorithm>
#include <barrier>
#include <cstdlib>
#include <limits>
#include <sstream>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan::testing {
namespace {

struct Meeting {
  Meeting(int ranks, std::atomic<int64_t>& counter) : barrier(ranks), messages(ranks), count(&counter) {}

  std::barrier<> barrier;
  std::vector<std::string> messages;
  std::atomic<int64_t>* count;
};

// The manager's only split is of the whole job, whose own group nothing else uses here.
class ThreadGroup final : public ProcessGroup {
 public:
  ThreadGroup(Meeting& meeting, int rank) : meeting_(&meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_->messages.size()); }
  int local_rank() const override { return rank(); }
  int local_size() const override { return size(); }
  std::unique_ptr<ProcessGroup> split(int /*color*/, int /*key*/) override {
    return std::make_unique<ThreadGroup>(*meeting_, rank_);
  }
  std::vector<std::string> all_gather(std::string_view message) override {
    meeting_->messages[rank_] = message;
    meeting_->barrier.arrive_and_wait();
    std::vector<std::string> all = meeting_->messages;
    if (rank_ == 0) ++*meeting_->count;
    meeting_->barrier.arrive_and_wait();
    return all;
  }
  std::unique_ptr<HostCollectives> host_collectives() override { fail("threads have no host collectives"); }
  void set_timeout(double /*seconds*/) override {}
  [[noreturn]] void abort(int /*status*/) override { std::abort(); }

 private:
  Meeting* meeting_;
  int rank_;
};

// Exact in float32, for tensors of up to 2^13 elements.
float value_of(int64_t step, int64_t tensor, int64_t element) {
  return static_cast<float>((((step * 128) + tensor) << 13) + element);
}

}  // namespace

Rank::Rank(const JobConfig& config, int rank, int ranks)
    : device_(cpu::create_device({.local_size = ranks})),
      plan_(config, resolve_model_args(config, 1), device_->info(), rank, ranks),
      no_kernels_(plan_.mesh().channel_sizes()),
      executor_(*device_, no_kernels_, {}) {
  executor_.allocate({plan_.state().bytes(), 0});
}

std::map<std::string, std::vector<float>> Rank::state_at(int64_t step, float padding) const {
  std::map<std::string, std::vector<float>> state;
  for (const ParameterShard& shard : plan_.parallel().shards) {
    int64_t tensor = 3 * shard.index;
    for (const char* suffix : {"", ".exp_avg", ".exp_avg_sq"}) {
      std::vector<float>& values = state[shard.parameter.name + suffix];
      values.assign(shard.rows * shard.cols, padding);
      ++tensor;
      for (int64_t i = 0; i < shard.real_rows * shard.real_cols; ++i) {
        const int64_t row = i / shard.real_cols;
        const int64_t col = i % shard.real_cols;
        values[(row * shard.cols) + col] =
            value_of(step, tensor, ((shard.first_row + row) * shard.parameter.cols) + shard.first_col + col);
      }
    }
  }
  if (plan_.state().arrays().contains(Float8Scales::kHistory)) {
    std::vector<float>& history = state[Float8Scales::kHistory];
    for (int64_t i = 0; i < plan_.state().at(Float8Scales::kHistory).shape.elements(); ++i) {
      history.push_back(value_of(step, 0, i));
    }
  }
  return state;
}

void Rank::fill(int64_t step) {
  for (const auto& [name, values] : state_at(step, std::numeric_limits<float>::quiet_NaN())) {
    executor_.write(plan_.state().at(name).region, std::as_bytes(std::span(values)));
  }
}

bool Rank::holds(int64_t step) {
  return std::ranges::all_of(state_at(step, 0), [&](const auto& tensor) {
    std::vector<float> values(tensor.second.size());
    executor_.read(plan_.state().at(tensor.first).region, std::as_writable_bytes(std::span(values)));
    return values == tensor.second;
  });
}

void Rank::clear() {
  executor_.write({Region::kState, 0, plan_.state().bytes()}, std::vector<std::byte>(plan_.state().bytes()));
}

ThreadJob::ThreadJob(int ranks, const std::string& dump_folder, const std::string& flags) {
  configure_log(0, true);
  std::istringstream words(
      "--checkpoint.enable_checkpoint --training.seq_len=16 --training.batch_size=4 --model.dim=16 "
      "--model.n_layers=2 --model.n_heads=4 --model.n_kv_heads=4 --model.ffn_dim=48 --model.vocab_size=277 " +
      flags);
  std::vector<std::string> arguments = {"--job.dump_folder=" + dump_folder};
  for (std::string word; words >> word;) arguments.push_back(word);
  const JobConfig config = load_job_config(arguments);
  for (int rank = 0; rank < ranks; ++rank) ranks_.push_back(std::make_unique<Rank>(config, rank, ranks));
}

int64_t ThreadJob::run(const std::function<void(Rank&, CheckpointManager&)>& work, FileSystem& files) {
  Meeting meeting(static_cast<int>(ranks_.size()), meetings_);
  std::atomic<bool> state_is_wrong = false;
  const auto run_rank = [&](int number) {
    Rank& rank = *ranks_[number];
    ThreadGroup world(meeting, number);
    const JobConfig& config = rank.plan().config();
    CheckpointManager manager(rank.plan(), world, files);
    const CheckpointFolder folder(config.job.dump_folder + "/checkpoint", disk());
    const Start start = find_start(config, folder, world);
    JobModel model;
    Resumption resumption;
    agree(world, [&] {
      model = resolve_job_model(config, origin_of(start, config));
      resumption = plan_resumption(start, rank.plan(), model, {});
    });
    const int64_t step = start.is_resume ? resumption.progress.step : -1;
    if (start.checkpoint) {
      rank.clear();
      load_pieces(*start.checkpoint, pieces_held(rank.plan(), resumption.parts), rank.executor());
      if (!rank.holds(step)) state_is_wrong = true;
    }
    manager.prepare_to_save(rank.device(), rank.executor(), model, true, step);
    if (manager.saves()) on_first_rank(world, [&] { protect_checkpoints(start, resumption, folder); });
    if (work) work(rank, manager);
    manager.wait();
    return step;
  };
  std::vector<std::future<int64_t>> threads;
  threads.reserve(ranks_.size());
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    threads.push_back(std::async(std::launch::async, run_rank, rank));
  }
  for (const std::future<int64_t>& thread : threads) thread.wait();
  check(!state_is_wrong, "a rank loaded other values than were saved");
  return threads.front().get();
}

int64_t ThreadJob::save(const std::vector<int64_t>& steps, FileSystem& files) {
  return run(
      [&](Rank& rank, CheckpointManager& manager) {
        for (const int64_t step : steps) {
          rank.fill(step);
          manager.save({.step = step});
        }
      },
      files);
}

}  // namespace titan::testing
