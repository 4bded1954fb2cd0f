# titan_library(NAME [LINKS ...]): the static library titan_NAME, from the calling folder's sources.
function(titan_library name)
  cmake_parse_arguments(ARG "" "" "LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(titan_${name} STATIC ${sources})
  target_link_libraries(titan_${name} PUBLIC titan_options ${ARG_LINKS} PRIVATE titan_warnings)
endfunction()

# titan_test(NAME [RANKS n] [LINKS ...]): the GoogleTest program NAME_test, from the calling folder's
# sources. With RANKS it runs under mpirun, and LINKS must supply main().
function(titan_test name)
  cmake_parse_arguments(ARG "" "RANKS" "LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE titan_options ${ARG_LINKS} GTest::gmock GTest::gtest)
  target_compile_options(${name}_test PRIVATE -O1)
  if(ARG_RANKS)
    add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/mpirun.sh ${ARG_RANKS}
             ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${name}_test>)
  else()
    target_link_libraries(${name}_test PRIVATE GTest::gtest_main)
    add_test(NAME ${name} COMMAND ${name}_test)
  endif()
endfunction()

# Adds each direct subfolder that has a CMakeLists.txt.
function(titan_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# titan_embed(TARGET FILE...): lets TARGET's sources write #include "embedded/NAME.txt" for the text of the
# file called NAME, as a string literal.
function(titan_embed target)
  foreach(file IN LISTS ARGN)
    file(READ ${file} text)
    string(REPLACE "#pragma once\n" "" text "${text}")
    get_filename_component(name ${file} NAME)
    file(CONFIGURE OUTPUT embedded/${name}.txt CONTENT "R\"titan(@text@)titan\"" @ONLY)
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
