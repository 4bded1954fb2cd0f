find_package(ZLIB REQUIRED)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

titan_test(data LINKS titan_data ZLIB::ZLIB PkgConfig::ZSTD)
