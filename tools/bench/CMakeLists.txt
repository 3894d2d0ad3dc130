if(NOT QFUSE_BUILD_BENCHMARKS)
  return()
endif()

add_executable(qfuse-bench
  cases.cc cliffs.cc contender.cc elementwise.cc main.cc one_call.cc onednn.cc peak.cc product.cc
  product_data.cc server.cc team.cc tensor.cc)
target_include_directories(qfuse-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse-bench PRIVATE
  qfuse::qfuse qfuse_warnings benchmark::benchmark ${qfuse_dependencies})
# The time is spent in the libraries, so -O1 measures the same and compiles faster.
target_compile_options(qfuse-bench PRIVATE -O1)
