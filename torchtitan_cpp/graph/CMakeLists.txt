titan_library(graph LINKS titan_base)
