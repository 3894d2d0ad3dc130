# Runs generated models through the custom operators, once tools/onnxruntime/install has run.
# Python cannot load a sanitized library unless the sanitizer's runtime is preloaded.
if(NOT TARGET qfuse_onnxruntime OR CMAKE_CXX_FLAGS MATCHES "-fsanitize"
   OR NOT EXISTS ${PROJECT_SOURCE_DIR}/.deps/onnxruntime/python/.installed)
  return()
endif()

set(scripts ${PROJECT_SOURCE_DIR}/tools/onnxruntime)
add_test(NAME onnxruntime_test
  COMMAND ${scripts}/python -B ${CMAKE_CURRENT_SOURCE_DIR}/operators_test.py)
set_tests_properties(onnxruntime_test PROPERTIES ENVIRONMENT
  "PYTHONPATH=${scripts};QFUSE_ONNXRUNTIME_LIBRARY=$<TARGET_FILE:qfuse_onnxruntime>")
