qfuse_add_test(tuning_test SOURCES choice_test.cc file_test.cc
               LIBRARIES qfuse_tune qfuse_product_tester)
