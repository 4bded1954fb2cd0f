titan_library(optim LINKS titan_runtime titan_models)
