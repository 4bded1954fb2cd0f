#pragma once

#include <zlib.h>
#include <zstd.h>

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

// With a checksum, as the zstd program writes it.
inline std::string zstd(std::string_view content) {
  ZSTD_CCtx* context = ZSTD_createCCtx();
  ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
  std::string packed(ZSTD_compressBound(content.size()), '\0');
  packed.resize(ZSTD_compress2(context, packed.data(), packed.size(), content.data(), content.size()));
  ZSTD_freeCCtx(context);
  return packed;
}

}  // namespace titan::testing
