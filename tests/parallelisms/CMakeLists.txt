titan_test(parallelisms LINKS titan_train titan_test_support)
target_compile_definitions(parallelisms_test PRIVATE TITAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
