// Which of a rank's state a checkpoint holds, and how it gets there and back.
#pragma once

#include <string>
#include <vector>

#include <tuple>
#include "torchtitan_cpp/checkpoint/checkpoint.h"
#include "torchtitan_cpp/checkpoint/safetensors_writer.h"
#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

class Executor;

// The weights that train are always included.
struct StateParts {
  bool optimizer = true;
  bool float8_history = true;
};

// A block of a tensor that this rank holds, without the rows that pad it.
struct StatePiece {
  std::string name;
  Block block;
  bool is_vector = false;
  Region region;
  int64_t stride = 0;             // between rows of the region
  DType dtype = DType::kFloat32;  // in which it is held, and saved
};

// All that the rank holds, and its share of the writing: of the ranks with copies of a block, one saves it.
std::vector<StatePiece> pieces_held(const JobPlan& plan, StateParts parts);
std::vector<StatePiece> pieces_to_save(const JobPlan& plan, StateParts parts);

// As CheckpointIndex::float8_sites. Empty without delayed scaling.
std::vector<std::string> float8_sites(const JobPlan& plan);

struct BlockToSave {
  int64_t parameter = 0;  // its index in the model
  Block block;

  static auto fields(auto& self) {
    return std::tie(self.parameter, self.block.first_row, self.block.rows, self.block.first_col,
                    self.block.cols);
  }
};

// Those in this rank's file.
std::vector<BlockToSave> blocks_to_save(const JobPlan& plan);

void add_tensors(CheckpointIndex& index, const JobPlan& plan,
                 const std::vector<std::vector<BlockToSave>>& by_rank, StateParts parts);

// Reads the device as it is written, so only on the thread that drives it, with no step in flight.
std::vector<OutputTensor> stream_from_device(const std::vector<StatePiece>& pieces, Executor& executor);

// Converts to the types that the job holds, rounding to nearest.
void load_pieces(Checkpoint& checkpoint, const std::vector<StatePiece>& pieces, Executor& executor);

// A copy in host memory, which any thread may read while training goes on.
class Snapshot {
 public:
  // Claims all the memory that it will need.
  Snapshot(std::vector<StatePiece> pieces, Device& device);

  int64_t bytes() const { return bytes_; }

  // Of the state after the steps enqueued so far. Valid until the next call.
  std::vector<OutputTensor> take(Executor& executor);

 private:
  std::vector<StatePiece> pieces_;
  int64_t bytes_ = 0;
  std::unique_ptr<Memory> memory_;
};

}  // namespace titan
