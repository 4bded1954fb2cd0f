if(TITAN_CUDA_FOUND)
  titan_test(cuda_plans LINKS titan_cuda_stand_ins titan_test_support titan_train)
  target_compile_definitions(cuda_plans_test PRIVATE KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
endif()
