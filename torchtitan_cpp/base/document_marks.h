// Where documents begin, in a stream of ids.
#pragma once

#include <cstdint>
#include <optional>

namespace titan {

// Token files have EOS after each document, BOS before it, or both.
struct DocumentMarks {
  int32_t eos = 0;
  std::optional<int32_t> bos;

  bool begins_document(int32_t previous, int32_t id) const { return previous == eos || id == bos; }
};

}  // namespace titan
