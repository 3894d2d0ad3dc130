add_executable(qfuse-demo main.cc pipeline.cc)
target_include_directories(qfuse-demo PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse-demo PRIVATE qfuse::qfuse fmt::fmt qfuse_warnings)
