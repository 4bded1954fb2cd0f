// Context parallelism: ranks hold different positions of each sequence, and all-gather keys and values.
#pragma once

#include <map>
#include <string>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {

// Sequences are cut into equal runs. With head-and-tail balancing rank r takes the r-th run from each end, so
// that every rank has the same causal work. A rank's rows go sequence by sequence.
class ContextLayout {
 public:
  static int runs_per_rank(int degree, const JobConfig& config);

  ContextLayout(const Microbatch& microbatch, int degree, int rank, const JobConfig& config);

  int degree() const { return degree_; }
  int runs() const { return runs_; }
  int64_t sequences() const { return sequences_; }
  int64_t run_length() const { return run_length_; }
  int64_t local_length() const { return runs_ * run_length_; }

  // The position in its sequence of this rank's token number `local`.
  int64_t position(int64_t local) const;

  // Where a token lies once every rank's rows are gathered, and the reverse.
  struct Token {
    int64_t sequence;
    int64_t position;
  };
  int64_t gathered_row(Token token) const;
  Token gathered_token(int64_t row) const;

 private:
  int64_t position_on(int64_t rank, int64_t local) const;

  int degree_;
  int rank_;
  int runs_;
  int64_t sequences_;
  int64_t run_length_;
};

// The forward graph of this rank. Adds to `tables` the row indices that it reads.
Graph apply_context_parallel(const Graph& graph, const ContextLayout& layout,
                             std::map<std::string, Table>& tables);

// Of the tables with a row per position, keeps this rank's rows.
void shard_tables_for_context_parallel(std::map<std::string, Table>& tables, const ContextLayout& layout);

}  // namespace titan
