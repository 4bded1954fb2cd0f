find_package(simdjson REQUIRED)
# Only their headers: the libraries are loaded by the first download.
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
find_path(OPENSSL_INCLUDE_DIR openssl/evp.h REQUIRED)

titan_library(hub LINKS titan_base)
target_include_directories(titan_hub SYSTEM PRIVATE ${CURL_INCLUDE_DIR} ${OPENSSL_INCLUDE_DIR})
target_link_libraries(titan_hub PRIVATE simdjson::simdjson ${CMAKE_DL_LIBS})
