// What a saved position is worth once the job's data may have changed.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/dataset.h"

namespace titan {

// The corpora as a checkpoint records them.
std::vector<CorpusSource> sources_of(const std::vector<Dataset>& corpora);

// The position in `corpora` that continues `saved`, a position in the data `before`. A corpus goes on from
// where it was if that place still exists, and otherwise starts from its beginning. Logs each change.
DataPosition carry_over(const DataPosition& saved, const DataSource& before,
                        const std::vector<Dataset>& corpora, std::optional<int64_t> shuffle_seed);

}  // namespace titan
