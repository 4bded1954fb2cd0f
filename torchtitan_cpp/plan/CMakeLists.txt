titan_library(plan LINKS titan_train titan_cpu)

find_package(nlohmann_json REQUIRED)
target_link_libraries(titan_plan PRIVATE nlohmann_json::nlohmann_json)
