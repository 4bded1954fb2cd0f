// Where a shard's gradient lies while a round adds to it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "parallelisms/fsdp_shards.h"

namespace titan {

// What becomes of the step's finished gradients.
struct GradientSink {
  // Gets each of them on the device, by the shard's index in ParallelModel::shards.
  std::function<void(int shard, const Array& gradient)> take;
  bool uses_up = false;  // so they need not be stored
};

// Terms are added in float32 on the device. A gradient that is stored so is simply written in place. Any
// other is a temporary from open() to close(), which then rounds it to bfloat16, or copies it to the host, or
// both.
class GradientStore {
 public:
  struct Sum {
    Array array;
    bool started = false;  // it holds earlier terms
  };

  // The arguments outlive it.
  GradientStore(const std::vector<ShardArrays>& shards, bool starts_step, const GradientSink& sink,
                Offloader& offloader, ProgramBuilder& builder);

  // Says that an earlier round has stored part of the sum.
  void resume(int shard) { places_[shard].stored = true; }

  // Where the next term goes, which the caller must then write or add.
  Sum open(int shard);
  Array total(int shard);  // all terms so far, which the caller may change
  void close(int shard);

  // Instead of close(), after the step's last term.
  void finish(int shard);

 private:
  struct Place {
    bool stored = false;          // the stored gradient has terms that `sum` lacks
    std::optional<Array> staged;  // the stored gradient, on the device
    std::optional<Array> sum;
  };

  Array staged(int shard);
  void count_pass(const Array& passes);
  void store(int shard);

  const std::vector<ShardArrays>& shards_;
  bool starts_step_;  // until the first pass is counted
  bool has_new_pass_ = false;
  const GradientSink& sink_;
  Offloader& offloader_;
  ProgramBuilder& builder_;
  std::vector<Place> places_;  // by shard
};

}  // namespace titan
