// One rank's part of a model at one set of sizes, from its graphs to its tasks. Training, validation and
// generation each have one.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "float8/float8_handler.h"
#include "parallelisms/round_builder.h"
#include "torchtitan_cpp/train/batch_buffer.h"

namespace titan {

// What the models of one rank share.
struct RankSetting {
  RankSetting(JobConfig job_config, DeviceInfo device_info, const ParallelDims& parallel_dims, int rank);

  JobConfig config;
  DeviceInfo device;
  ParallelDims dims;
  DeviceMesh mesh;
};

class RankModel {
 public:
  // Adds its tables and its batch to the state, under names that start with `prefix`. It reads the weights of
  // `owner`, or without one adds its own. The arguments outlive it.
  RankModel(std::string prefix, Model model, const RankSetting& setting, const RankModel* owner,
            StateLayout& state);
  RankModel(const RankModel&) = delete;
  RankModel& operator=(const RankModel&) = delete;

  const Model& model() const { return model_; }  // with this rank's units
  const Float8Handler& float8() const { return float8_; }
  const Pipeline& pipeline() const { return pipeline_; }
  const ParallelModel& parallel() const { return parallel_; }
  const std::vector<ShardArrays>& shards() const { return shards_; }
  const BatchBuffer& batch() const { return batch_; }

  // The constants to upload, by their names in the state.
  const std::map<std::string, Table>& tables() const { return tables_; }
  Array add_table(const std::string& name, const Table& table);

  // One round of microbatches. `bind` gives the ports that are neither weights, activations, tables nor batch
  // inputs. All rounds go to programs of one catalog.
  void emit(Round round, StepKind kind, const StateBinder& bind, ProgramBuilder& builder,
            const GradientSink& sink = {});

 private:
  std::string prefix_;
  StateLayout& state_;
  Float8Handler float8_;
  Model model_;
  Pipeline pipeline_;
  ParallelModel parallel_;
  std::vector<ShardArrays> shards_;
  BatchBuffer batch_;
  std::map<std::string, Table> tables_;
  RoundBuilder rounds_;
};

}  // namespace titan
