// The tables that `titan plan` prints.
#pragma once

#include <string>

#include "torchtitan_cpp/plan/search.h"

namespace titan {

std::string describe(const Forecast& forecast);

// The result has at least one layout.
std::string describe(const SearchResult& result);

// "pp=4 dp_shard=2 tp=8": the degrees above 1.
std::string describe_mesh(const ParallelDims& dims);

}  // namespace titan
