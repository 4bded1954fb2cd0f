titan_library(generate LINKS titan_train)
