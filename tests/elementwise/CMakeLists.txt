add_library(qfuse_elementwise_cases STATIC cases.cc checks.cc)
target_link_libraries(qfuse_elementwise_cases PUBLIC qfuse_test_support PRIVATE qfuse_warnings)

qfuse_add_test(elementwise_test SOURCES general_test.cc pool_kernels_test.cc short_runs_test.cc
               LIBRARIES qfuse_elementwise_cases)
qfuse_add_test(elementwise_tf_test SOURCES tf_test.cc LIBRARIES qfuse_elementwise_cases)
qfuse_add_test(elementwise_calls_test SOURCES calls_test.cc LIBRARIES qfuse_elementwise_cases)
qfuse_add_test(pooling_test SOURCES pooling_test.cc LIBRARIES qfuse_elementwise_cases EACH_ISA)
