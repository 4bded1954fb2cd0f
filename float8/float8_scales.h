// What float8 keeps between steps: the scales of weights that are cast ahead, and delayed scaling's history.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "float8/recipe.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

struct Float8Weight {
  std::string module;
  Array master;  // this rank's shard, perhaps on the host
  Array bytes;
};

struct WeightCastOptions {
  DType dtype = DType::kFloat32;  // the weights are rounded to this first, as they are when gathered in it
  bool precompute = false;        // one all-reduce for all scales, not one per unit
  bool first_step = false;
};

class Float8Scales {
 public:
  static constexpr int64_t kHistorySteps = 16;
  // In the state under delayed scaling: a row per step, newest first, and a column per site of the whole
  // model. The same on every rank and layout.
  static constexpr const char* kHistory = "float8.amax_history";

  Float8Scales(const Float8Recipe& recipe, const std::vector<std::string>& linears, int64_t microbatches,
               StateLayout& state);

  bool is_delayed() const { return delayed_; }

  // What to bind to kScale inputs and kAmax outputs, by their names within the model.
  const Array& scale(const std::string& name) const { return scales_.at(name); }
  Array observation(const std::string& site, int64_t microbatch) const;

  // After each round of microbatches: folds their observations into the step's.
  void emit_collect(ProgramBuilder& builder) const;

  // After a step: agrees on its amaxes with one all-reduce, and enters them in the history.
  // That stays as it is if the step is `halted`.
  void emit_sync_amax_history(ProgramBuilder& builder, const Array& halted) const;

  // Where the optimizer leaves the amax of this rank's shard. Delayed scaling does not need it.
  std::optional<Array> weight_amax(const std::string& module) const;

  // Finds those amaxes for weights that were initialised or loaded. `units` has this rank's, unit by unit.
  void emit_weight_amaxes(ProgramBuilder& builder, const std::vector<std::vector<Float8Weight>>& units,
                          bool first_step) const;

  // Whenever the weights or the history have changed, and once the amaxes are there.
  void emit_refresh(ProgramBuilder& builder, const std::vector<std::vector<Float8Weight>>& units,
                    const WeightCastOptions& options) const;

 private:
  int64_t weight_site(const Float8Weight& weight) const;
  void emit_dynamic_casts(ProgramBuilder& builder, const std::vector<std::vector<Float8Weight>>& units,
                          const WeightCastOptions& options) const;
  void emit_cast(ProgramBuilder& builder, const Float8Weight& weight, const Array& amax, DType dtype) const;

  Float8Recipe recipe_;
  bool delayed_;
  std::map<std::string, int64_t> sites_;
  std::map<std::string, Array> scales_;
  Array weight_amaxes_;
  Array observations_;  // a row per microbatch
  Array step_amax_;
  Array history_;
  Array window_amax_;
};

}  // namespace titan
