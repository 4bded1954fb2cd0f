// Random texts and damaged files, and what must hold of every tokenizer.
#pragma once

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "tests/support/token_ids.h"
#include "tests/support/user_input.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan::testing {

inline std::unique_ptr<Tokenizer> load_content(const std::string& content) {
  const TemporaryFolder folder;
  return load_tokenizer(write_file(folder, "tokenizer.model", content));
}

inline void expect_cut_to_change_nothing(const Tokenizer& tokenizer, std::string_view text) {
  const Tokenizer::Cut cut = tokenizer.find_cut(text);
  ASSERT_GT(cut.end, 0);
  ASSERT_LT(cut.resume, text.size());
  Ids ids = tokenizer.encode(text.substr(0, cut.end));
  for (const int32_t id : tokenizer.encode(text.substr(cut.resume))) ids.push_back(id);
  EXPECT_TRUE(ids == tokenizer.encode(text));
}

// Changes, drops, repeats or moves a few bytes, or cuts the file short.
inline std::string damaged(std::mt19937& random, std::string file) {
  for (size_t changes = 1 + (random() % 3); changes > 0 && !file.empty(); --changes) {
    const size_t at = random() % file.size();
    const size_t other = random() % file.size();
    const size_t kind = random() % 16;
    if (kind == 0) {
      file.resize(at);
    } else if (kind < 4) {
      file[at] = static_cast<char>(random());
    } else if (kind < 10) {
      file[at] = file[other];
    } else if (kind < 13) {
      file.erase(at, 1 + (random() % 4));
    } else {
      file.insert(at, file.substr(other, 1 + (random() % 4)));
    }
  }
  return file;
}

// Each damaged copy of `file` is refused, or works and keeps within its vocabulary. Both must happen.
inline void fuzz_tokenizer(const std::string& file, int trials) {
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < trials; ++trial) {
    try {
      const auto tokenizer = load_content(damaged(random, file));
      const Ids ids = framed(*tokenizer, "ab  the cat's 12 <s> é中\n\nabab<t>a");
      for (const int32_t id : ids) ASSERT_TRUE(id >= 0 && id < tokenizer->vocab_size()) << trial;
      static_cast<void>(tokenizer->decode(ids));
    } catch (const Refusal&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, trials);
}

}  // namespace titan::testing
