find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET GLOBAL libhwy)
# Not find_package: Debian's configuration file asks for OpenCL, which we do not use.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

titan_library(cpu LINKS titan_compile PkgConfig::HIGHWAY)
file(GLOB row_sources CONFIGURE_DEPENDS rows/*.cc)
target_sources(titan_cpu PRIVATE ${row_sources})
target_include_directories(titan_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(titan_cpu PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

titan_embed(titan_cpu rows/tile.h rows/vector_math.inc)
set_source_files_properties(rows/host_compiler.cc PROPERTIES
                            COMPILE_DEFINITIONS TITAN_BUILD_COMPILER="${CMAKE_CXX_COMPILER}")
# Highway includes each of these again for every instruction set.
set_source_files_properties(attention_tiles.cc blocks.cc rows/strip_ops.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Its functions are compiled for AVX2 or AVX-512, and no other file may share them.
set_source_files_properties(packed_gemm.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
