find_package(ZLIB REQUIRED)
find_package(simdjson REQUIRED)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
find_path(ARCHIVE_INCLUDE_DIR archive.h REQUIRED)  # only its header: it is loaded when a file needs it

titan_library(data LINKS titan_base titan_config titan_tokenizers)
target_include_directories(titan_data SYSTEM PRIVATE ${ARCHIVE_INCLUDE_DIR})
target_link_libraries(titan_data PRIVATE titan_hub ZLIB::ZLIB PkgConfig::ZSTD simdjson::simdjson)
titan_embed(titan_data chat_template.py)
set_source_files_properties(dataset.cc PROPERTIES COMPILE_DEFINITIONS TITAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_subdirectory(parquet)
