titan_test(graph LINKS titan_float8 titan_cpu titan_test_support)
