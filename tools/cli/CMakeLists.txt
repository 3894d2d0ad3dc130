add_executable(qfuse_cli info.cc main.cc run.cc)
set_target_properties(qfuse_cli PROPERTIES OUTPUT_NAME qfuse)
target_link_libraries(qfuse_cli PRIVATE
  qfuse_cases qfuse_profile qfuse_tune CLI11::CLI11 fmt::fmt qfuse_warnings)
# It only parses the arguments, and optimizing CLI11 takes long.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
