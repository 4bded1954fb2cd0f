find_package(nlohmann_json REQUIRED)

titan_library(metrics LINKS titan_runtime titan_config)
target_link_libraries(titan_metrics PRIVATE nlohmann_json::nlohmann_json)
titan_embed(titan_metrics wandb_logger.py)
