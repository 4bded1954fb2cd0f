titan_test(gradients RANKS 8 LINKS titan_mpi_test_main titan_train titan_cpu)
