qfuse_add_test(c_api_test
  SOURCES allocations.cc bad_input_test.cc context_test.cc elementwise_test.cc floats_test.cc
          from_c.c products_test.cc tensorflow_test.cc warm_test.cc
  LIBRARIES qfuse_test_support)
set_target_properties(c_api_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
# Padding would let a field that a later release adds pick up an older caller's garbage.
set_source_files_properties(from_c.c PROPERTIES COMPILE_OPTIONS "-Wpedantic;-Wpadded")
# Where GCC can inline a replaced operator delete, it takes its free() for a mismatch.
set_source_files_properties(allocations.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
