pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
titan_library(base LINKS fmt::fmt Threads::Threads PkgConfig::XXHASH)
