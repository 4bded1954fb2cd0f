find_package(absl REQUIRED)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)

titan_test(tokenizers LINKS titan_tokenizers absl::strings ${SENTENCEPIECE_TRAIN_LIBRARY} ${SENTENCEPIECE_LIBRARY})
target_include_directories(tokenizers_test SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
