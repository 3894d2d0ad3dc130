add_library(qfuse_profile STATIC
  analysis.cc byte_source.cc charts.cc churn.cc command.cc line_reader.cc onednn_key.cc
  onednn_parser.cc phrases.cc profile.cc progress.cc render_html.cc render_json.cc render_text.cc
  report.cc reuse.cc text.cc trace_parser.cc)
target_include_directories(qfuse_profile PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse_profile PRIVATE fmt::fmt nlohmann_json::nlohmann_json qfuse_warnings)

# glibc has iconv, but a conda environment's <iconv.h> hides glibc's and needs its own library.
# FindIconv does not notice that.
find_library(QFUSE_ICONV_LIBRARY iconv)
mark_as_advanced(QFUSE_ICONV_LIBRARY)
if(QFUSE_ICONV_LIBRARY)
  target_link_libraries(qfuse_profile PRIVATE ${QFUSE_ICONV_LIBRARY})
endif()

add_executable(qfuse-profile-example example.cc)
target_link_libraries(qfuse-profile-example PRIVATE qfuse::qfuse qfuse_warnings)

if(QFUSE_BUILD_BENCHMARKS)
  add_executable(qfuse-profile-bench benchmark.cc)
  target_link_libraries(qfuse-profile-bench PRIVATE qfuse_profile fmt::fmt qfuse_warnings)
endif()
