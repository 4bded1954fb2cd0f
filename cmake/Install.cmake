# What `cmake --install` and CPack deliver. The parts find each other by relative paths, so a prefix can move.
set(share share/titan)

foreach(target titan titan_cuda)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
  endif()
endforeach()

# The Parquet reader, if it has been built, with the Arrow that set-up fetched for it.
if(TARGET titan-parquet)
  set_target_properties(titan-parquet PROPERTIES INSTALL_RPATH $ORIGIN/../lib/titan INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS titan-parquet OPTIONAL RUNTIME DESTINATION bin)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/arrow/lib/ OPTIONAL DESTINATION lib/titan FILES_MATCHING PATTERN *.so.*)
endif()

find_program(TITAN_MPIRUN mpirun)
configure_file(scripts/titan-train.in titan-train @ONLY)
install(PROGRAMS ${PROJECT_BINARY_DIR}/titan-train DESTINATION bin)
install(PROGRAMS scripts/mpirun.sh scripts/default_config.sh DESTINATION ${share})
install(DIRECTORY train_configs docs DESTINATION ${share})
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE scripts/jinja2-requirements.txt scripts/wandb-requirements.txt
        DESTINATION ${share})

# The built-in dataset. Its sources go in as text files, since no header is offered for use.
file(GLOB_RECURSE texts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     docs/*.md torchtitan_cpp/*.h torchtitan_cpp/*.cc)
foreach(text README.md ${texts})
  cmake_path(GET text PARENT_PATH folder)
  cmake_path(GET text FILENAME name)
  install(FILES ${text} DESTINATION ${share}/text/${folder} RENAME ${name}.txt)
endforeach()

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME titan-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
include(CPack)
