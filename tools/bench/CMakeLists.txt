if(NOT QFUSE_BUILD_BENCHMARKS)
  return()
endif()

add_executable(qfuse-bench
  cases.cc cliffs.cc contender.cc elementwise.cc main.cc one_call.cc onednn.cc peak.cc product.cc
  product_data.cc server.cc team.cc tensor.cc)
qfuse_compile_together(qfuse-bench)
target_include_directories(qfuse-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse-bench PRIVATE
  qfuse::qfuse qfuse_warnings benchmark::benchmark ${qfuse_dependencies})
# The time is spent in the libraries, so -O1 measures the same and compiles faster.
target_compile_options(qfuse-bench PRIVATE -O1)

# It times each item of work, which the shared library does not let a host do.
add_executable(qfuse-scaling scaling/main.cc scaling/model.cc scaling/networks.cc $<TARGET_OBJECTS:qfuse>)
qfuse_compile_together(qfuse-scaling)
target_include_directories(qfuse-scaling PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(qfuse-scaling PRIVATE ${qfuse_dependencies} qfuse_warnings CLI11::CLI11)
target_compile_options(qfuse-scaling PRIVATE -O1)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(hide_avx512 MODULE hide_avx512.c)
  target_compile_definitions(hide_avx512 PRIVATE _GNU_SOURCE)
  target_link_libraries(hide_avx512 PRIVATE qfuse_warnings)
  set_target_properties(hide_avx512 PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_dependencies(qfuse-bench hide_avx512)
endif()
