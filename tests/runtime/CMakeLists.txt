titan_test(runtime LINKS titan_float8 titan_optim titan_cpu)
