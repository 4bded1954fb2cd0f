find_package(simdjson REQUIRED)

titan_library(report LINKS titan_metrics)
target_link_libraries(titan_report PRIVATE simdjson::simdjson)
titan_embed(titan_report page.html page.css page.js plots.js)
