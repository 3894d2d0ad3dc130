# The execution provider. It needs ONNX Runtime's C headers, and links to none of its code.
if(NOT QFUSE_BUILD_ONNXRUNTIME)
  return()
endif()

# The library uses version 24 of the C API, which came with ONNX Runtime 1.24.
function(qfuse_check_onnxruntime_headers result folder)
  file(STRINGS ${folder}/onnxruntime_c_api.h line REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version GREATER_EQUAL 24)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session
  VALIDATOR qfuse_check_onnxruntime_headers)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(FATAL_ERROR "Found no onnxruntime_c_api.h of ONNX Runtime 1.24 or later. Set "
                      "ONNXRUNTIME_INCLUDE_DIR, or leave the provider out with "
                      "-DQFUSE_BUILD_ONNXRUNTIME=OFF.")
endif()

add_library(qfuse_onnxruntime MODULE host.cc
  entry_points.cc fusion_trial.cc pool_size.cc session.cc
  settings.cc
  attention/group_query.cc attention/heads.cc attention/multi_head.cc attention/scores.cc
  attention/spelled.cc attention/standard.cc attention/step_unit.cc attention/steps.cc
  attention/strided.cc
  graph/graph.cc graph/match.cc graph/partition.cc
  run/frame.cc run/program.cc
  units/activations.cc units/block_matmul.cc units/convolution.cc
  units/dynamic.cc units/elementwise.cc units/ending.cc
  units/layer_step.cc
  units/matmul.cc units/pooling.cc units/product.cc
  units/moves.cc units/norms.cc units/operands.cc units/resize.cc units/roles.cc units/rotary.cc
  units/softmax.cc units/tables.cc
  units/real_steps.cc units/rules.cc units/window.cc)
qfuse_compile_together(qfuse_onnxruntime)
target_include_directories(qfuse_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(qfuse_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(qfuse_onnxruntime PRIVATE qfuse::qfuse qfuse_header_dependencies qfuse_warnings)
set_target_properties(qfuse_onnxruntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

# Visibility alone leaves the standard library's unique symbols, which would block dlclose.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(qfuse_onnxruntime PRIVATE LINKER:--version-script=${exports})
  set_property(TARGET qfuse_onnxruntime APPEND PROPERTY LINK_DEPENDS ${exports})
endif()
