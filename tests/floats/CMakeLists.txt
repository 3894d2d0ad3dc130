qfuse_add_test(floats_test
  SOURCES checks.cc norm_test.cc quantize_weights_test.cc refusals_test.cc resize_test.cc
          rotary_test.cc steps_test.cc transpose_test.cc
  LIBRARIES qfuse_test_support)
