titan_test(saving LINKS titan_train titan_cpu)
