titan_library(base LINKS fmt::fmt Threads::Threads)
