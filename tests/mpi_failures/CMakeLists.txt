# Each scenario ends its job, so tests/tooling/test_mpi_failures.py launches them one at a time.
add_executable(mpi_scenario scenario.cc)
target_link_libraries(mpi_scenario PRIVATE titan_mpi)

add_executable(mpi_referee_sample referee_sample.cc)
target_link_libraries(mpi_referee_sample PRIVATE titan_mpi_test_main)
