# The Python package. Only scikit-build-core builds it: see pyproject.toml and `tools/dev wheel`.
if(NOT SKBUILD)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(qfuse_python NB_SUPPRESS_WARNINGS NOMINSIZE core/attention.cc
  core/arguments.cc core/array.cc core/context.cc core/elementwise.cc core/interpreter.cc
  core/module.cc core/openmp.cc core/products.cc core/tf.cc core/weight_file.cc
  core/floats.cc core/quantize_weights.cc)
set_target_properties(qfuse_python PROPERTIES OUTPUT_NAME _core)
qfuse_compile_together(qfuse_python)
target_link_libraries(qfuse_python PRIVATE qfuse_tf_ops qfuse_warnings)
target_link_options(qfuse_python PRIVATE LINKER:--exclude-libs,ALL)

add_library(qfuse_tbb_dlopen SHARED packaging/tbb_dlopen.c)
target_link_libraries(qfuse_tbb_dlopen PRIVATE ${CMAKE_DL_LIBS} qfuse_warnings)

add_dependencies(qfuse_python qfuse_cli qfuse_tbb_dlopen qfuse_tensorflow)
set(provider "")
if(TARGET qfuse_onnxruntime)
  add_dependencies(qfuse_python qfuse_onnxruntime)
  set(provider "[[$<TARGET_FILE:qfuse_onnxruntime>]]")
endif()

set(scripts ${CMAKE_CURRENT_SOURCE_DIR}/packaging)
install(DIRECTORY qfuse DESTINATION . PATTERN __pycache__ EXCLUDE)
if(QFUSE_NOTICES)
  install(DIRECTORY ${QFUSE_NOTICES}/ DESTINATION qfuse/licenses)
endif()
install(CODE "
  set(package \"\${CMAKE_INSTALL_PREFIX}/qfuse\")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]]
    [[${scripts}/write_tf_module.py]] [[$<TARGET_FILE:qfuse_python>]] \"\${package}/tf.py\")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]]
    [[${scripts}/bundle.py]] \"\${package}\" [[$<TARGET_FILE:qfuse_python>]]
    [[$<TARGET_FILE:qfuse_tbb_dlopen>]] [[$<TARGET_FILE:qfuse_cli>]]
    [[$<TARGET_FILE:qfuse_tensorflow>]] ${provider})")
