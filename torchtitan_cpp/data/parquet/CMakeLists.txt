# titan-parquet, where Apache Arrow is found. It is built only on request, so that an Arrow that does not suit
# never breaks the product's build. scripts/setup.sh puts one into build/arrow.
set(own ${PROJECT_BINARY_DIR}/arrow)
find_path(arrow_headers parquet/file_reader.h HINTS ${own}/include NO_CACHE)
find_library(arrow_library arrow HINTS ${own}/lib NO_CACHE)
find_library(parquet_library parquet HINTS ${own}/lib NO_CACHE)
if(NOT arrow_headers OR NOT arrow_library OR NOT parquet_library)
  return()
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parquet_library})  # in case it is removed
add_executable(titan-parquet EXCLUDE_FROM_ALL main.cc json_rows.cc)
target_include_directories(titan-parquet SYSTEM PRIVATE ${arrow_headers})
target_link_libraries(titan-parquet PRIVATE titan_options titan_warnings nlohmann_json::nlohmann_json
                      ${parquet_library} ${arrow_library})
# conda-forge's libraries need the C++ runtime that lies beside them.
target_link_options(titan-parquet PRIVATE LINKER:--allow-shlib-undefined)
