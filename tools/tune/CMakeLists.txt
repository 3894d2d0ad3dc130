add_library(qfuse_tune STATIC choice.cc command.cc race.cc shapes.cc workload.cc)
qfuse_compile_together(qfuse_tune)
target_include_directories(qfuse_tune PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse_tune
  PUBLIC qfuse::qfuse
  PRIVATE qfuse_profile fmt::fmt nlohmann_json::nlohmann_json qfuse_warnings)
