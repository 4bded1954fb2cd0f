// Where documents begin, in a stream of ids.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "torchtitan_cpp/base/sample.h"

namespace titan {

// Token files have EOS after each document, BOS before it, or both.
struct DocumentMarks {
  int32_t eos = 0;
  std::optional<int32_t> bos;

  // Gives kBeginsDocument to the ids of a sample, from its second on, that do.
  void flag(std::span<int32_t> sample) const {
    for (size_t at = 1; at < sample.size(); ++at) {
      if (id_of(sample[at - 1]) == eos || sample[at] == bos) sample[at] |= kBeginsDocument;
    }
  }
};

}  // namespace titan
