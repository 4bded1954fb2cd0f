titan_library(models LINKS titan_graph titan_config)
file(GLOB families CONFIGURE_DEPENDS families/*.cc)
target_sources(titan_models PRIVATE ${families})
