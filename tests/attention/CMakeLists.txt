add_library(qfuse_attention_tester STATIC tester.cc)
target_link_libraries(qfuse_attention_tester PUBLIC qfuse_test_support PRIVATE qfuse_warnings)

qfuse_add_test(attention_test SOURCES c_api_test.cc calls_test.cc values_test.cc
               LIBRARIES qfuse_attention_tester)
