add_library(qfuse_product_tester STATIC reference.cc scaled_operands.cc scaled_tester.cc tester.cc)
target_link_libraries(qfuse_product_tester PUBLIC qfuse_test_support PRIVATE qfuse_warnings)

# oneDNN's instruction set matters only to the routes that use it.
qfuse_add_test(onednn_routes_test
               SOURCES borders_test.cc bounds_test.cc exactness_test.cc instruction_set_test.cc
                       onednn_routes_test.cc reproducible_test.cc transposed_test.cc
               LIBRARIES qfuse_product_tester EACH_ISA)
qfuse_add_test(product_test
               SOURCES cache_test.cc chains_test.cc division_test.cc every_kernel_test.cc
                       extremes_test.cc highway_route_test.cc key_test.cc own_kernels_test.cc
                       refusal_test.cc
               LIBRARIES qfuse_product_tester)
qfuse_add_test(scaled_test SOURCES amx_test.cc gguf_test.cc scaled_test.cc scaled_refusal_test.cc
               LIBRARIES qfuse_product_tester EACH_ISA)

add_executable(table_test table_test.cc $<TARGET_OBJECTS:qfuse>)
target_include_directories(table_test PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(table_test PRIVATE ${qfuse_dependencies} qfuse_warnings GTest::gtest_main)
add_test(NAME table_test COMMAND table_test --gtest_brief=1)
