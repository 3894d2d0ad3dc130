option(QFUSE_LIBFUZZER "Link the fuzz targets with libFuzzer, as tools/dev fuzz does" OFF)
mark_as_advanced(QFUSE_LIBFUZZER)

add_library(qfuse_fuzz INTERFACE)
target_include_directories(qfuse_fuzz INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse_fuzz INTERFACE qfuse_warnings)
if(QFUSE_LIBFUZZER)
  target_link_options(qfuse_fuzz INTERFACE -fsanitize=fuzzer)
else()
  add_library(qfuse_fuzz_replay STATIC replay.cc)
  target_include_directories(qfuse_fuzz_replay PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(qfuse_fuzz_replay PRIVATE qfuse_warnings)
  target_link_libraries(qfuse_fuzz INTERFACE qfuse_fuzz_replay)
endif()

# Without libFuzzer, a target is a test that replays its corpus: seeds, and past findings.
function(qfuse_add_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE qfuse_fuzz ${ARGN})
  if(NOT QFUSE_LIBFUZZER)
    add_test(NAME ${name}_fuzzer COMMAND ${name}_fuzzer ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endfunction()

add_library(qfuse_profile_checks STATIC profile_checks.cc)
target_link_libraries(qfuse_profile_checks
  PUBLIC qfuse_profile PRIVATE nlohmann_json::nlohmann_json qfuse_warnings)

qfuse_add_fuzzer(log qfuse_profile_checks)
qfuse_add_fuzzer(trace qfuse_profile_checks)
qfuse_add_fuzzer(blocks qfuse::qfuse)
qfuse_add_fuzzer(case qfuse_cases)
qfuse_add_fuzzer(op qfuse_attention_tester qfuse_elementwise_cases qfuse_product_tester)
target_sources(op_fuzzer PRIVATE product_choices.cc)
qfuse_add_fuzzer(tuning qfuse_tune qfuse_profile fmt::fmt)
# The library does not export its parser.
target_sources(tuning_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/lib/store/tuning.cc
                                     ${PROJECT_SOURCE_DIR}/lib/support/errors.cc)
qfuse_add_fuzzer(warmup qfuse::qfuse)
qfuse_add_fuzzer(weights qfuse::qfuse qfuse_header_dependencies)
target_sources(weights_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/lib/support/hash.cc)
target_compile_definitions(weights_fuzzer PRIVATE
  QFUSE_SAMPLE_WEIGHTS="${PROJECT_SOURCE_DIR}/tests/warm/version-1.weights")
