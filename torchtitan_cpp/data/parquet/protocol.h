// What titan-parquet writes to its standard output, in the host's byte order: frames, each an int64 and what
// it announces. A length is followed by that many bytes of one row's text.
#pragma once

#include <cstdint>

namespace titan::parquet_protocol {

inline constexpr int64_t kRows = -1;     // first; followed by the file's number of rows
inline constexpr int64_t kEnd = -2;      // last, after every row
inline constexpr int64_t kRefusal = -3;  // last; followed by the reason, up to the end of the output
inline constexpr int64_t kNull = -4;     // a row without a text

}  // namespace titan::parquet_protocol
