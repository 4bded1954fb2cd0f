// Runs small jobs on some of the test's ranks, and puts their shards back together.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/gradients/plain_llama.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan::testing {

struct TestJob {
  // Flags that take back the small job's shape. A config.json may follow.
  static constexpr const char* kNoShape =
      "--model.dim= --model.n_layers= --model.n_heads= --model.n_kv_heads= --model.head_dim= "
      "--model.ffn_dim= "
      "--model.vocab_size= --model.rope_theta= --model.config_path=";

  int ranks = 1;
  std::string flags;  // separated by spaces; they override the small float32 job in test_job.cc
  int steps = 1;
  bool real_initialisation = false;  // otherwise weights large enough that every term matters
  bool has_examples = false;         // so some labels do not count, and samples end in padding
  uint32_t delay_seed = 0;           // unless 0, collectives are delayed at random
  JobConfig::MemoryUse memory_use;
  int capability = 0;             // the programs are those for such a GPU
  NamedValues weights;            // to start from, if any
  ProcessGroup* group = nullptr;  // to run on, without the other ranks of the world

  TestJob with(const std::string& more) const;
  TestJob on_one_rank() const;  // with the same global batch
  JobConfig config() const;
  ModelArgs args() const;
};

struct Outcome {
  NamedValues first_weights;
  NamedValues first_gradients;  // unless the backward pass uses them up
  NamedValues last_weights;
  std::vector<double> losses;
  std::vector<double> norms;
  std::vector<double> aux_losses;  // 0 without experts
  std::map<int, double> first_imbalance;
  std::vector<float> first_corpus_losses;     // of a mixture, whose corpora take turns
  std::vector<std::vector<int32_t>> batches;  // they depend on the global batch size alone
  // With validation, which runs after every step: a batch that is often short, and its last mean loss.
  std::vector<int32_t> held_out;
  double validation_loss = 0;

  int repeated_steps = 0;

  bool operator==(const Outcome&) const = default;
};

// Collective over the world; only rank 0 gets the outcome. Memory starts as NaN. Expects, of weights and
// gradients, that copies on different ranks have the same bits and that padding is zero.
std::optional<Outcome> run_job(const TestJob& job);

PlainResult plain_step(const TestJob& job, const NamedValues& weights, const std::vector<int32_t>& batch,
                       bool rounds_like_float8 = false);

// Each tensor's distance from the expected one, as a share of that one's norm.
void expect_close(const NamedValues& actual, const NamedValues& expected, double tolerance);

// Compares the first step's loss, norm and gradients with the plain Llama's, within the job's precision.
void expect_plain_gradients(const TestJob& job);

// The same for a model of any family, on several ranks: against one rank in float32, with nothing turned on.
// The validation loss is compared too.
void expect_one_ranks_gradients(const TestJob& job);

// Turns validation on. It must give the plain Llama's loss, within the job's precision, and change nothing
// else.
void expect_plain_validation(const TestJob& job);

void expect_same_bits(const TestJob& a, const TestJob& b);

}  // namespace titan::testing
