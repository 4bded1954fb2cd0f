titan_library(mpi_test_main LINKS titan_mpi GTest::gtest)
