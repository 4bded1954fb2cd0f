titan_test(failures LINKS titan_train titan_backends)
