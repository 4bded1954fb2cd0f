titan_test(base LINKS titan_compile)
