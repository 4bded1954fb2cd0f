titan_library(metrics LINKS titan_runtime titan_config)
