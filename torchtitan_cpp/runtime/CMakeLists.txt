titan_library(runtime LINKS titan_device)
