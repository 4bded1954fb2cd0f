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

inline Dataset dataset_in(const std::string& path) { return find_dataset("", path, "training"); }

// What `titan tokenize --print` shows.
inline std::string printed(const std::string& dataset_path, const Tokenizer& tokenizer,
                           const std::string& text_field = "text") {
  const TemporaryFolder folder;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> out(std::fopen((folder / "out").c_str(), "w"),
                                                            std::fclose);
  print_documents(dataset_in(dataset_path), {text_field, folder / "cache"}, tokenizer, out.get());
  return read_file(folder / "out");
}

inline std::vector<Ids> documents_in(const std::string& dataset_path, const Tokenizer& tokenizer) {
  std::vector<Ids> documents;
  std::istringstream text(printed(dataset_path, tokenizer));
  for (char mark = 0; text >> mark;) {
    if (mark == '[') documents.emplace_back();
    if (mark != ']') text >> documents.back().emplace_back();
  }
  return documents;
}

}  // namespace titan::testing
