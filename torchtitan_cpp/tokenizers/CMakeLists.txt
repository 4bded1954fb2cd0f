find_package(absl REQUIRED)
find_package(simdjson REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)

titan_library(tokenizers LINKS titan_base)
target_include_directories(titan_tokenizers SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(titan_tokenizers PRIVATE absl::flat_hash_map absl::flat_hash_set absl::strings
                      simdjson::simdjson
                      PkgConfig::PCRE2 PkgConfig::UTF8PROC ${SENTENCEPIECE_LIBRARY})
# Debian's SentencePiece header does not compile beside Abseil's.
set_source_files_properties(sentencepiece.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
