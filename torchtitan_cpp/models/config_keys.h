// A family lists the keys of its config.json once, and that list both reads and writes the file.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "torchtitan_cpp/models/model_args.h"

namespace titan {

struct RopeKeys {
  int64_t context = 0;                   // the default of max_position_embeddings
  double theta = 10000;                  // and of the base
  const char* theta_key = "rope_theta";  // as transformers 4 names it
  const char* fraction_key = nullptr;    // likewise, if only part of each head may turn
  double fraction = 1;                   // its default
};

// A `fallback` is what transformers takes for a key that is left out. Reading refuses a bad value, naming its
// key.
class ConfigKeys {
 public:
  enum Direction : uint8_t { kRead, kWrite };

  // `trained_length` is for writing: the longest sequence that the model has seen.
  ConfigKeys(Direction direction, nlohmann::json& config, ModelArgs& args, int64_t trained_length = 0);

  void size(const char* key, int64_t& value, int64_t fallback);
  void size_or_null(const char* key, int64_t& value, int64_t fallback = 0);  // null is 0
  void number(const char* key, double& value, double fallback);
  void flag(const char* key, bool& value, bool fallback);

  // The family's own, which go to ModelArgs::settings.
  void setting(const char* key, bool fallback);
  void choice(const char* key, const std::string& fallback, const std::vector<std::string>& choices);

  // Settings of which only some values are built: these, which all mean the same; or null and false.
  void only(const char* key, const std::vector<ModelSetting>& values);
  void unset(const char* key);

  // A rate of dropout, which is not applied.
  void dropout(const char* key, double fallback);
  const std::vector<std::string>& unapplied() const { return unapplied_; }

  // Another name that transformers takes for a key, and prefers. It goes before that key's own line.
  void alias(const char* key, const char* other);

  // The base and the scaling, in the spellings of transformers 4 and 5.
  void rope(const RopeKeys& keys);

  // A window for some of the blocks: use_sliding_window, and layer_types or else max_window_layers.
  void layer_windows(int64_t window_fallback, int64_t full_layers_fallback);

  // One window for all of them: sliding_window, if use_sliding_window is on.
  void switched_window(int64_t window_fallback);

  // How many experts a layer has and a token takes, and the weight of their balance loss.
  void experts(const char* count_key, int64_t count_fallback, int64_t per_token_fallback);
  // The blocks that have no experts: decoder_sparse_step and mlp_only_layers.
  void dense_layers();

 private:
  bool reads() const { return direction_ == kRead; }
  void read_rope(const RopeKeys& keys);
  void write_rope(const RopeKeys& keys);
  void read_layer_windows(int64_t window_fallback, int64_t full_layers_fallback);
  void write_layer_windows();

  Direction direction_;
  nlohmann::json& config_;
  ModelArgs& args_;
  int64_t trained_length_;
  bool has_source_;  // writing starts from the file that the model came with
  std::vector<std::string> unapplied_;
};

// Leaves layer_types empty if the blocks all slide, or none does, or all have experts; and sliding_window 0
// if none slides.
void simplify_layer_types(ModelArgs& args);

}  // namespace titan
