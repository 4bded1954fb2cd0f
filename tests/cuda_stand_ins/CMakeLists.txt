if(NOT TITAN_CUDA_FOUND)
  return()
endif()

# The backend's own objects on the stand-ins. The real runtime, NVRTC and cuDNN come last, for what cudnn-frontend
# refers to; without a driver none of that can run.
add_library(titan_cuda_stand_ins OBJECT cublas.cc cudnn.cc kernels.cc machine.cc nccl.cc nvrtc.cc streams.cc)
target_sources(titan_cuda_stand_ins INTERFACE $<TARGET_OBJECTS:titan_cuda_objects>)
target_link_libraries(titan_cuda_stand_ins PUBLIC titan_cuda_objects ${TITAN_CUDA_cudart} ${TITAN_CUDA_nvrtc}
                                                  ${TITAN_CUDA_cudnn} ${CMAKE_DL_LIBS} PRIVATE titan_warnings)
target_compile_options(titan_cuda_stand_ins PRIVATE -O1)
set_source_files_properties(nvrtc.cc PROPERTIES COMPILE_DEFINITIONS
  "REAL_NVRTC=\"${TITAN_CUDA_nvrtc}\";HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";STAND_IN_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}\"")

# A program finds its plug-in in ../lib. So a copy of it in this folder's bin/, with lib/ on its library path, runs
# on the stand-ins, and the product never does.
add_library(stand_in_plugin MODULE)
target_link_libraries(stand_in_plugin PRIVATE titan_cuda_stand_ins)
target_link_options(stand_in_plugin PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/torchtitan_cpp/backends/cuda/plugin.map)
add_library(stand_in_driver MODULE driver.cc)
target_link_libraries(stand_in_driver PRIVATE titan_cuda_headers)
set_target_properties(stand_in_plugin PROPERTIES OUTPUT_NAME titan_cuda LIBRARY_OUTPUT_DIRECTORY lib)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY lib)
