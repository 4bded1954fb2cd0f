titan_test(pipeline LINKS titan_train)
target_compile_definitions(pipeline_test PRIVATE TITAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
