find_package(absl REQUIRED)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)

titan_test(tokenizers LINKS titan_tokenizers absl::strings ${SENTENCEPIECE_TRAIN_LIBRARY} ${SENTENCEPIECE_LIBRARY})
target_include_directories(tokenizers_test SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
# Debian's SentencePiece header does not compile beside Abseil's.
set_source_files_properties(sentencepiece_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
