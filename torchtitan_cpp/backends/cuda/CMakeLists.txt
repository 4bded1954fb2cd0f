include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)
if(NOT TITAN_CUDA_FOUND)
  return()
endif()

foreach(name kernels experts float_order)
  file(READ ${name}.cu ${name}_source)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.cu)
endforeach()
configure_file(embedded.cc.in embedded.cc @ONLY)

# Everything that the tests link too, unchanged.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/cudnn.cc$")
add_library(titan_cuda_objects OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded.cc)
target_link_libraries(titan_cuda_objects PUBLIC titan_compile titan_cuda_headers PRIVATE titan_warnings)
target_include_directories(titan_cuda_objects SYSTEM PRIVATE ${TITAN_CUDNN_FRONTEND})
set_source_files_properties(sdpa_graph.cc PROPERTIES COMPILE_OPTIONS -O0)

add_library(titan_cuda MODULE cudnn.cc)
target_link_libraries(titan_cuda PRIVATE titan_cuda_objects titan_warnings ${TITAN_CUDA_cudart} ${TITAN_CUDA_cublasLt}
                                         ${TITAN_CUDA_nvrtc} ${TITAN_CUDA_cudnn} ${TITAN_CUDA_nccl} ${CMAKE_DL_LIBS})
target_link_options(titan_cuda PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map)
