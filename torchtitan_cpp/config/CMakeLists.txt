find_package(absl REQUIRED)
pkg_check_modules(TOMLPLUSPLUS REQUIRED IMPORTED_TARGET tomlplusplus)

titan_library(config LINKS titan_base)
target_link_libraries(titan_config PRIVATE absl::strings PkgConfig::TOMLPLUSPLUS)
