titan_test(gradients RANKS 8 LINKS titan_mpi_test_main titan_generate titan_cpu)
target_compile_definitions(gradients_test PRIVATE TITAN_RECORDINGS="${PROJECT_SOURCE_DIR}/tests/families/recordings")
