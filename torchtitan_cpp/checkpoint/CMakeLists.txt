find_package(nlohmann_json REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

titan_library(checkpoint LINKS titan_base titan_data)
target_link_libraries(titan_checkpoint PRIVATE nlohmann_json::nlohmann_json PkgConfig::XXHASH)
