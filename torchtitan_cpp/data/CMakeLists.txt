find_package(absl REQUIRED)
find_package(ZLIB REQUIRED)
find_package(simdjson REQUIRED)

titan_library(data LINKS titan_base titan_config titan_tokenizers)
target_link_libraries(titan_data PRIVATE absl::strings ZLIB::ZLIB simdjson::simdjson)
set_source_files_properties(dataset.cc PROPERTIES COMPILE_DEFINITIONS TITAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
