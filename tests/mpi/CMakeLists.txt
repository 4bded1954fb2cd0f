titan_test(mpi RANKS 8 LINKS titan_mpi_test_main)
