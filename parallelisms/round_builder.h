// Turns a schedule into tasks: the units' phases, with FSDP's and the pipeline's traffic between them.
#pragma once

#include <functional>
#include <map>

#include "parallelisms/fsdp_traffic.h"
#include "parallelisms/pipeline_llama.h"

namespace titan {

// Binds the ports that are neither weights nor activations, given their names within the model. For a kBatch
// port it returns the whole microbatch's rows.
using StateBinder = std::function<Binding(Role role, const std::string& name, int microbatch)>;

class RoundBuilder {
 public:
  // The arguments outlive it.
  RoundBuilder(const ParallelModel& model, const Pipeline& pipeline, int pp_rank,
               const std::vector<ShardArrays>& shards, const FsdpPolicy& policy, bool offloads_activations);

  // The last round passes each gradient of the whole step to `sink`.
  void emit(Round round, StepKind kind, const StateBinder& bind, const GradientSink& sink,
            ProgramBuilder& builder);

 private:
  class Emitter;

  const ParallelModel& model_;
  const Pipeline& pipeline_;
  int pp_rank_;
  const std::vector<ShardArrays>& shards_;
  FsdpPolicy policy_;
  bool offloads_activations_;
  std::map<const Graph*, UnitTemplate> templates_;
};

FsdpPolicy fsdp_policy(const JobConfig& config, const ParallelDims& dims);

}  // namespace titan
