find_package(absl REQUIRED)
find_package(ZLIB REQUIRED)
find_package(simdjson REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)

titan_library(data LINKS titan_base titan_config)
target_include_directories(titan_data SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(titan_data PRIVATE absl::flat_hash_map absl::strings ZLIB::ZLIB simdjson::simdjson
                      PkgConfig::PCRE2 ${SENTENCEPIECE_LIBRARY})
set_source_files_properties(dataset.cc PROPERTIES COMPILE_DEFINITIONS TITAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
