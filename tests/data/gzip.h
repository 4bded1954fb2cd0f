#pragma once

#include <zlib.h>

#include <string>
#include <string_view>

#include "tests/support/temporary_folder.h"
#include "torchtitan_cpp/base/files.h"

namespace titan::testing {

inline std::string gzip(std::string_view content) {
  const TemporaryFolder folder;
  gzFile file = gzopen((folder / "file").c_str(), "wb1");
  gzwrite(file, content.data(), content.size());
  check(gzclose(file) == Z_OK, "cannot compress");
  return read_file(folder / "file");
}

}  // namespace titan::testing
