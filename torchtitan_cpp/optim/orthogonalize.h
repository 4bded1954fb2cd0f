// Orthogonalises matrices of which each rank holds a shard: each of them whole, and on one rank.
//
// With two ranks and the matrices A and B, rank 0 holds A0 and B0, and rank 1 holds A1 and B1. An all-to-all
// gives rank 0 all of A and rank 1 all of B, each iterates on its own, and a second all-to-all undoes the
// first. The shards are joined with their padding and in any order, since the iteration keeps rows of zeros,
// and commutes with reordering rows and with transposing. A stack of experts
// travels as one matrix, whose shards arrive in order, and is iterated on expert by expert.
#pragma once

#include "torchtitan_cpp/graph/graph.h"
#include "torchtitan_cpp/models/parameter.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

// A rank's place along the axes on which it may hold a copy of another's shard.
struct CopyCoordinates {
  int replica = 0;
  int tensor = 0;
};

// Matrices that are cut alike: at most one for each rank of the pipeline stage.
class MatrixGroup {
 public:
  // For as many of `waiting` matrices as it can take. They are cut as `like` is, with FSDP's shards along
  // `channel`, and are iterated on in the type of `shard`.
  MatrixGroup(const Matrix& shard, const Parameter& like, Channel channel, int64_t waiting,
              CopyCoordinates place, ProgramBuilder& builder);

  int64_t size() const { return size_; }

  // This rank's shard of a matrix. Write them all before orthogonalize(), and read them after it.
  Array shard(int64_t matrix) const { return shards_.rows(matrix * shard_rows_, shard_rows_); }
  void orthogonalize();

 private:
  Array all_to_all(Channel channel, const Array& from, int64_t segments);
  Array iterate(const Array& whole);
  Array transpose_parts(const Array& from);

  ProgramBuilder& builder_;
  int64_t shard_rows_;
  Placement placement_;
  Channel channel_;
  int64_t expert_rows_;  // 0 unless they are stacks of experts
  int64_t experts_;      // in this rank's part of a stack
  int64_t tensor_copies_;
  int64_t parts_;  // into which tensor parallelism cuts a matrix
  // Ranks that hold the same shards divide them among themselves, a batch for each.
  int64_t copy_;
  int64_t copies_;
  int64_t batch_size_;
  int64_t size_;
  Array shards_;  // padded to whole batches
};

}  // namespace titan
