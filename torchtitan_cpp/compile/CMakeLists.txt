pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
titan_library(compile LINKS titan_device PkgConfig::XXHASH)
titan_embed(titan_compile cuda_prelude.inc)
