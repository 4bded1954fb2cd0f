titan_test(cpu_rows LINKS titan_cpu titan_test_support)
target_compile_definitions(cpu_rows_test PRIVATE TITAN_BUILD_COMPILER="${CMAKE_CXX_COMPILER}")
