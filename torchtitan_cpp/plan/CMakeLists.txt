titan_library(plan LINKS titan_train titan_cpu)

