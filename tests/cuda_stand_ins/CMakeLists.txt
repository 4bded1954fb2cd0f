if(NOT TITAN_CUDA_FOUND)
  return()
endif()

# cuDNN looks up more of the driver than it calls, so whatever driver.cc lacks answers "not supported".
file(READ ${TITAN_CUDA_cudart_HEADERS}/cuda.h calls)
string(REGEX MATCHALL "CUDAAPI[ \n]+cu[A-Za-z0-9_]+" calls "${calls}")
list(TRANSFORM calls REPLACE "CUDAAPI[ \n]+" "")
list(REMOVE_DUPLICATES calls)
string(REGEX REPLACE "([^;]+);?" "__attribute__((weak)) int \\1(void) { return 801; }\n" calls "${calls}")
file(CONFIGURE OUTPUT unsupported.c CONTENT "${calls}")
add_library(stand_in_driver SHARED driver.cc ${CMAKE_CURRENT_BINARY_DIR}/unsupported.c)
target_link_libraries(stand_in_driver PRIVATE titan_cuda_headers)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY lib)

# The backend's own objects on the stand-ins. The real runtime and NVRTC come last, for calls that cudnn-frontend
# refers to but does not make here.
add_library(titan_cuda_stand_ins OBJECT cublas.cc cudnn.cc kernels.cc machine.cc nccl.cc nvrtc.cc streams.cc)
target_sources(titan_cuda_stand_ins INTERFACE $<TARGET_OBJECTS:titan_cuda_objects>)
target_link_libraries(titan_cuda_stand_ins PRIVATE titan_warnings nlohmann_json::nlohmann_json
                      PUBLIC titan_cuda_objects -Wl,--no-as-needed stand_in_driver ${TITAN_CUDA_cudart}
                             ${TITAN_CUDA_nvrtc} ${TITAN_CUDA_cudnn} ${CMAKE_DL_LIBS})
# The handles that CUDA declares hold private types, which g++ mistakes for a header's in a unity build.
target_compile_options(titan_cuda_stand_ins PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
set_property(SOURCE nvrtc.cc PROPERTY COMPILE_DEFINITIONS REAL_NVRTC="${TITAN_CUDA_nvrtc}"
             HOST_COMPILER="${CMAKE_CXX_COMPILER}" STAND_IN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

# A program finds its plug-in in ../lib. So a copy of it in a bin/ beside this lib/, with lib/ on its library
# path, runs on the stand-ins, and the product never does.
add_library(stand_in_plugin MODULE)
target_link_libraries(stand_in_plugin PRIVATE titan_cuda_stand_ins)
target_link_options(stand_in_plugin PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/torchtitan_cpp/backends/cuda/plugin.map)
set_target_properties(stand_in_plugin PROPERTIES OUTPUT_NAME titan_cuda LIBRARY_OUTPUT_DIRECTORY lib)

if(EXISTS ${TITAN_CUDA_cudart_HEADERS}/nvtx3/nvToolsExt.h)
  add_library(nvtx_tool MODULE nvtx_tool.cc)
  target_link_libraries(nvtx_tool PRIVATE titan_cuda_headers)
  set_target_properties(nvtx_tool PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib)
endif()
