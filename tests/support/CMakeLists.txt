file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(titan_test_support STATIC ${sources})
target_link_libraries(titan_test_support PUBLIC titan_doctor GTest::gtest)
