titan_library(doctor LINKS titan_device)
