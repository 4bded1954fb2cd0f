// The rows of a Parquet file, read by the program titan-parquet.
#pragma once

#include <memory>
#include <string>

#include "torchtitan_cpp/data/record_reader.h"

namespace titan {

std::unique_ptr<RecordReader> open_parquet(const std::string& path, const std::string& column);

}  // namespace titan
