// Going on from a saved position, once the job's data may have changed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan {

// What has become of a corpus: {"data/web", "12 files", "13 files"}.
struct DataChange {
  std::string corpus;
  std::string from;
  std::string to;
};

struct CarriedOver {
  DataPosition position;
  std::vector<DataChange> changes;  // each alters the order of the samples
};

// The position in `corpora` that neither repeats nor skips what `saved` has read. Where that cannot be known
// it refuses, unless `may_guess`.
CarriedOver carry_over(const DataPosition& saved, const std::vector<Dataset>& corpora, int64_t sample_tokens,
                       bool may_guess, TokenSupply& supply);

// `finding`, and how to go on regardless, which has the `effect`.
[[noreturn]] void refuse_data_change(const std::string& finding, std::string_view effect);

}  // namespace titan
