add_library(qfuse_product_tester STATIC reference.cc tester.cc)
target_link_libraries(qfuse_product_tester PUBLIC qfuse_test_support PRIVATE qfuse_warnings)

# oneDNN's instruction set matters only to the routes that use it.
qfuse_add_test(onednn_routes_test SOURCES onednn_routes_test.cc
               LIBRARIES qfuse_product_tester EACH_ISA)
qfuse_add_test(product_test
               SOURCES cache_test.cc exactness_test.cc highway_route_test.cc refusal_test.cc
               LIBRARIES qfuse_product_tester)
