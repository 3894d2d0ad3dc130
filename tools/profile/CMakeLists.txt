add_library(qfuse_profile STATIC
  analyse/analysis.cc analyse/churn.cc analyse/comparison.cc analyse/hot_spots.cc
  analyse/key_facts.cc analyse/onednn_key.cc analyse/report.cc analyse/reuse.cc
  read/byte_source.cc read/line_reader.cc read/onednn_parser.cc read/progress.cc
  read/trace_migration.cc read/trace_parser.cc
  render/charts.cc render/chrome_trace.cc render/html.cc render/json.cc render/phrases.cc
  render/summary.cc render/tracks.cc render/warmup.cc
  command.cc output_file.cc profile.cc text.cc)
qfuse_compile_together(qfuse_profile)
target_include_directories(qfuse_profile PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse_profile
  PUBLIC qfuse::qfuse
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json simdjson::simdjson qfuse_warnings)

# glibc has iconv, but a conda environment's <iconv.h> hides glibc's and needs its own library.
# FindIconv does not notice that.
find_library(gnu_iconv iconv NO_CACHE)
if(gnu_iconv)
  target_link_libraries(qfuse_profile PRIVATE ${gnu_iconv})
endif()

add_executable(qfuse-profile-example example.cc)
target_link_libraries(qfuse-profile-example PRIVATE qfuse::qfuse qfuse_warnings)

if(QFUSE_BUILD_BENCHMARKS)
  add_executable(qfuse-profile-bench benchmark.cc)
  target_link_libraries(qfuse-profile-bench PRIVATE qfuse_profile fmt::fmt qfuse_warnings)
  add_executable(qfuse-trace-bench overhead.cc)
  target_link_libraries(qfuse-trace-bench PRIVATE qfuse::qfuse fmt::fmt qfuse_warnings)
endif()
