titan_test(config LINKS titan_config)
target_compile_definitions(config_test PRIVATE TITAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
