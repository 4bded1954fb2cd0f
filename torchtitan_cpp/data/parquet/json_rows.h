// Arrow's rows as JSON.
#pragma once

#include <arrow/record_batch.h>

#include <cstdint>
#include <string>

namespace titan {

// An object of the row's cells. Inside a cell, null members are left out, since a table gives every struct
// the members of all the others. What JSON has no type for, such as bytes or a date, is null.
std::string json_of_row(const arrow::RecordBatch& batch, int64_t row);

}  // namespace titan
