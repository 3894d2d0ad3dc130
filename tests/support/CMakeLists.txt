add_library(qfuse_test_support STATIC guarded_tensor.cc targets.cc)
target_include_directories(qfuse_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse_test_support
  PUBLIC qfuse::qfuse GTest::gtest Threads::Threads
  PRIVATE qfuse_warnings hwy::hwy)
