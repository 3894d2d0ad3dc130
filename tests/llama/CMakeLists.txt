# These need a build of ggml, so `tools/dev test-llama` runs them instead of CTest.
if(NOT TARGET qfuse_llama)
  return()
endif()
cmake_path(GET QFUSE_LLAMA_LIBRARY PARENT_PATH libraries)
add_library(qfuse_test_ggml INTERFACE)
target_include_directories(qfuse_test_ggml SYSTEM INTERFACE
  $<TARGET_PROPERTY:qfuse_llama_host,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
target_link_libraries(qfuse_test_ggml INTERFACE
  ${QFUSE_LLAMA_LIBRARY} ${libraries}/libggml-base.so qfuse_warnings)

add_executable(llama_test EXCLUDE_FROM_ALL attention_test.cc product_test.cc)
qfuse_compile_together(llama_test)
target_include_directories(llama_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(llama_test PRIVATE qfuse_test_ggml GTest::gtest_main)

add_library(adopt_weights MODULE EXCLUDE_FROM_ALL adopt_weights.cc)
target_compile_definitions(adopt_weights PRIVATE QFUSE_LLAMA_PLUGIN="$<TARGET_FILE:qfuse_llama>")
target_link_libraries(adopt_weights PRIVATE qfuse_test_ggml)
target_link_options(adopt_weights PRIVATE LINKER:-z,nodelete)
