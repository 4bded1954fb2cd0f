cmake_minimum_required(VERSION 3.22)
project(torchtitan_cpp VERSION 0.1.0 LANGUAGES C CXX)

option(TITAN_TESTS "Build the tests" OFF)
option(TITAN_BENCHMARKS "Build the benchmarks" OFF)
option(TITAN_WERROR "Treat compiler warnings in the product as errors" OFF)
# Most of a source's compile time goes to the headers that its neighbours include too.
option(CMAKE_UNITY_BUILD "Compile each target's sources as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/Targets.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# A contracted multiply-add would make a result depend on how the compiler felt about the code around it.
add_library(titan_options INTERFACE)
target_include_directories(titan_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(titan_options INTERFACE -ffp-contract=off -fno-semantic-interposition)
# Keeps fmt::format in <fmt/core.h>, the light header of older releases, from fmt 12.2 on.
target_compile_definitions(titan_options INTERFACE FMT_DEPRECATED_HEAVY_CORE)

add_library(titan_warnings INTERFACE)
target_compile_options(titan_warnings INTERFACE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                       $<$<BOOL:${TITAN_WERROR}>:-Werror>)

add_subdirectory(torchtitan_cpp)
add_subdirectory(float8)
add_subdirectory(parallelisms)

if(TITAN_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_subdirectory(tests)
endif()

# What the launcher builds: the program, and the CUDA plug-in where a toolkit is found.
add_custom_target(product)
foreach(target titan titan_cuda)
  if(TARGET ${target})
    add_dependencies(product ${target})
  endif()
endforeach()

include(cmake/Install.cmake)

if(TITAN_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
