if(TITAN_CUDA_FOUND)
  titan_test(cuda_ranks RANKS 3 LINKS titan_cuda_stand_ins titan_test_support titan_mpi_test_main)
  target_compile_definitions(cuda_ranks_test PRIVATE KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")

  # Ends in a rejection, which the whole job dies of.
  add_test(NAME cuda_ranks_mismatch COMMAND ${PROJECT_SOURCE_DIR}/scripts/mpirun.sh 2 $<TARGET_FILE:cuda_ranks_test>)
  set_tests_properties(cuda_ranks_mismatch PROPERTIES ENVIRONMENT "MISMATCH_COLLECTIVES=1;GTEST_FILTER=*.AllGather*"
                       PASS_REGULAR_EXPRESSION "stand-in rejects: rank . runs all-gather of")
endif()
