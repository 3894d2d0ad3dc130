if(NOT QFUSE_BUILD_BENCHMARKS)
  return()
endif()

foreach(name IN ITEMS program targets)
  add_test(NAME bench_${name}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(bench_${name} PROPERTIES ENVIRONMENT
    "PYTHONPATH=${PROJECT_SOURCE_DIR}/tools/bench;QFUSE_BENCH=$<TARGET_FILE:qfuse-bench>")
endforeach()
