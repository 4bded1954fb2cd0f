find_package(absl REQUIRED)

# Debian's pkg-config file selects its compiled library, which builds faster. conda-forge has only the headers.
pkg_check_modules(TOMLPLUSPLUS IMPORTED_TARGET tomlplusplus)
if(TOMLPLUSPLUS_FOUND)
  add_library(tomlplusplus::tomlplusplus ALIAS PkgConfig::TOMLPLUSPLUS)
else()
  find_package(tomlplusplus REQUIRED)
endif()

titan_library(config LINKS titan_base)
target_link_libraries(titan_config PRIVATE absl::strings tomlplusplus::tomlplusplus)
