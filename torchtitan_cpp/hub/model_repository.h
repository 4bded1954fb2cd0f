// The files of a model on the hub that training needs.
#pragma once

#include <set>
#include <string>

#include "torchtitan_cpp/hub/hub.h"

namespace titan {

// Where huggingface_hub keeps the model "OWNER/NAME".
std::string repository_cache(const Hub& hub, std::string name);

// All files come from the commit that `revision` names at the start.
class ModelRepository {
 public:
  struct Options {
    std::string name;  // "OWNER/NAME"
    std::string revision = "main";
    std::string folder;  // empty: the hub's cache, laid out as huggingface_hub does
  };

  explicit ModelRepository(Options options);

  const std::string& folder() const { return folder_; }
  bool has_tokenizer() const;

  // Each refuses a repository that lacks what it is for. The tokenizer comes with config.json, if there is
  // one.
  void download_config();
  void download_tokenizer();
  void download_weights();

 private:
  void download(const std::string& file);

  Options options_;
  Hub hub_;
  std::string commit_;
  std::set<std::string> files_;
  std::set<std::string> downloaded_;
  std::string cache_;  // this repository's part; empty if it is not used
  std::string folder_;
};

}  // namespace titan
