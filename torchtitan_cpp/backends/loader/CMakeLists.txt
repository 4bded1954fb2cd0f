titan_library(backends LINKS titan_device titan_cpu ${CMAKE_DL_LIBS})
