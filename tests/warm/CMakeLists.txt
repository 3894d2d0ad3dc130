qfuse_add_test(warm_test SOURCES totals_test.cc warmup_test.cc weight_file_test.cc
               LIBRARIES qfuse_host_support qfuse_profile fmt::fmt)
