titan_test(models LINKS titan_models)
