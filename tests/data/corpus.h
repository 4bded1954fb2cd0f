// Small corpora, and reading them back through the product.
#pragma once

#include <cstdio>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "tests/support/token_ids.h"
#include "tests/support/user_input.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/data/data_loader.h"
#include "torchtitan_cpp/data/tokenize_ahead.h"

namespace titan::testing {

inline Dataset dataset_in(const std::string& path) {
  return find_training_data({.training = {.dataset_path = path}}).front();
}

// What `titan tokenize --print` shows.
inline std::string printed(const std::string& dataset_path, const Tokenizer& tokenizer,
                           TokenOptions options = {}) {
  const TemporaryFolder folder;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> out(std::fopen((folder / "out").c_str(), "w"),
                                                            std::fclose);
  options.cache_dir = folder / "cache";
  print_documents(dataset_in(dataset_path), options, tokenizer, out.get());
  return read_file(folder / "out");
}

inline std::vector<Ids> documents_in(const std::string& dataset_path, const Tokenizer& tokenizer,
                                     const TokenOptions& options = {}) {
  std::vector<Ids> documents;
  std::istringstream text(printed(dataset_path, tokenizer, options));
  for (char mark = 0; text >> mark;) {
    if (mark == '[') documents.emplace_back();
    if (mark != ']') text >> documents.back().emplace_back();
  }
  return documents;
}

}  // namespace titan::testing
