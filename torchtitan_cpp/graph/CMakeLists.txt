titan_library(graph LINKS titan_base)
file(GLOB ops CONFIGURE_DEPENDS ops/*.cc)
target_sources(titan_graph PRIVATE ${ops})
