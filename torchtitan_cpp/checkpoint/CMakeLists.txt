find_package(nlohmann_json REQUIRED)

titan_library(checkpoint LINKS titan_base titan_data titan_models)
target_link_libraries(titan_checkpoint PRIVATE titan_hub nlohmann_json::nlohmann_json)
