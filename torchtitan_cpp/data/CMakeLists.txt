find_package(ZLIB REQUIRED)
find_package(simdjson REQUIRED)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

titan_library(data LINKS titan_base titan_config titan_tokenizers)
target_link_libraries(titan_data PRIVATE titan_hub ZLIB::ZLIB PkgConfig::ZSTD simdjson::simdjson)
set_source_files_properties(dataset.cc PROPERTIES COMPILE_DEFINITIONS TITAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_subdirectory(parquet)
