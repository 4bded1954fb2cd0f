titan_library(float8 LINKS titan_models titan_runtime)
