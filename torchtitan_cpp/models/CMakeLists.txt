find_package(nlohmann_json REQUIRED)

titan_library(models LINKS titan_graph titan_config)
target_link_libraries(titan_models PRIVATE nlohmann_json::nlohmann_json)
