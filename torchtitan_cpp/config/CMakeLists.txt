find_package(absl REQUIRED)
find_package(tomlplusplus REQUIRED)

titan_library(config LINKS titan_base)
target_link_libraries(titan_config PRIVATE absl::strings tomlplusplus::tomlplusplus)
