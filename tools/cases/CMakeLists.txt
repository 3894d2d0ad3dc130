add_library(qfuse_cases STATIC
  call.cc case_file.cc check.cc json.cc runner.cc tensor.cc)
qfuse_compile_together(qfuse_cases)
target_include_directories(qfuse_cases PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse_cases
  PUBLIC qfuse_tf_ops
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json qfuse_warnings)
