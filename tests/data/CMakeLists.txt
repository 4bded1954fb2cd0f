find_package(absl REQUIRED)
find_package(ZLIB REQUIRED)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)

titan_test(data LINKS titan_data absl::strings ZLIB::ZLIB ${SENTENCEPIECE_TRAIN_LIBRARY} ${SENTENCEPIECE_LIBRARY})
target_include_directories(data_test SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
