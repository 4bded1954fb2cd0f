// A round's tokens on the device: one region, so that one copy uploads them.
#pragma once

#include <map>
#include <string>

#include "parallelisms/token_layout.h"
#include "torchtitan_cpp/runtime/state.h"

namespace titan {

class BatchBuffer {
 public:
  // Adds to the state a region for the model's inputs. The model and `layout` outlive it.
  BatchBuffer(const std::string& name, const Model& model, const TokenLayout& layout, int64_t microbatches,
              StateLayout& state);

  const Region& region() const { return region_; }

  // What to bind to a kBatch input.
  Region input(const std::string& name, int microbatch) const;

  // Writes to `host` what the region must hold for these samples.
  void arrange(Samples samples, std::byte* host) const;

  // Writes there the part for one microbatch.
  void arrange(const Batch& batch, int64_t microbatch, std::byte* host) const;

 private:
  const Model& model_;
  const TokenLayout& layout_;
  Region region_;
  std::map<std::string, Array> inputs_;  // each with a row per microbatch
};

}  // namespace titan
