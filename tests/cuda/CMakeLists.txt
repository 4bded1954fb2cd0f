if(NOT TITAN_CUDA_FOUND)
  add_test(NAME cuda COMMAND sh -c "echo 'the CUDA backend is not built here'; exit 77")
  set_tests_properties(cuda PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

titan_test(cuda LINKS titan_cuda_stand_ins titan_test_support)
target_compile_definitions(cuda_test PRIVATE KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
foreach(call cudaStreamWaitEvent cublasLtMatrixLayoutCreate cublasLtMatmulDescSetAttribute nvrtcCreateProgram)
  target_link_options(cuda_test PRIVATE LINKER:--wrap=${call})
endforeach()

# The table again, with kernels that are sanitised on the host and compiled for every supported GPU.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so OUTPUT_VARIABLE asan
                OUTPUT_STRIP_TRAILING_WHITESPACE)
add_test(NAME cuda_sanitized COMMAND cuda_test --gtest_filter=Table/Operation.Matches*:Sizes.Attention*:Sizes.Every*)
set_tests_properties(cuda_sanitized PROPERTIES ENVIRONMENT
  "LD_PRELOAD=${asan};ASAN_OPTIONS=detect_leaks=0;STAND_IN_SANITIZE=1;STAND_IN_EVERY_ARCHITECTURE=1")
