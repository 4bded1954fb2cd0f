find_package(nlohmann_json REQUIRED)

titan_library(checkpoint LINKS titan_base titan_data)
target_link_libraries(titan_checkpoint PRIVATE nlohmann_json::nlohmann_json)
