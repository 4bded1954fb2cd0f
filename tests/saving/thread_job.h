// A job whose ranks are threads, with real plans and state but no training.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "torchtitan_cpp/runtime/executor.h"
#include "torchtitan_cpp/train/checkpoint_manager.h"

namespace titan::testing {

class Rank {
 public:
  Rank(const JobConfig& config, int rank, int ranks);

  // Sets each element of the state to a number made of `step`, its tensor and its index in the whole tensor.
  // The padding gets NaN, which no save accepts.
  void fill(int64_t step);

  // Whether the state is what fill() would make it, with zeros for padding.
  bool holds(int64_t step);
  void clear();

  const JobPlan& plan() const { return plan_; }
  Device& device() { return *device_; }
  Executor& executor() { return executor_; }

 private:
  std::map<std::string, std::vector<float>> state_at(int64_t step, float padding) const;

  std::unique_ptr<Device> device_;
  JobPlan plan_;
  Catalog no_kernels_;
  Executor executor_;
};

class ThreadJob {
 public:
  // `flags` are separated by spaces, and add to a tiny model that no mesh divides evenly.
  ThreadJob(int ranks, const std::string& dump_folder, const std::string& flags = "");

  // Starts every rank as the trainer does, loading the newest checkpoint, then runs `work`. Rethrows rank 0's
  // exception. Returns the step from which they resumed, having checked their state, or -1.
  int64_t run(const std::function<void(Rank&, CheckpointManager&)>& work = {}, FileSystem& files = disk());

  int64_t save(const std::vector<int64_t>& steps, FileSystem& files = disk());

  // How many collectives the ranks have completed.
  int64_t meetings() const { return meetings_; }

 private:
  std::vector<std::unique_ptr<Rank>> ranks_;
  std::atomic<int64_t> meetings_ = 0;
};

}  // namespace titan::testing
