# The plug-in finds TensorFlow's C API when it is loaded, so building it needs no TensorFlow.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

file(GLOB general_path CONFIGURE_DEPENDS general/*.cc)
add_library(qfuse_tensorflow MODULE
  c_api.cc kernel.cc onednn_pass.cc op_definitions.cc registration.cc threads.cc weight_store.cc
  ${general_path})
qfuse_compile_together(qfuse_tensorflow)
# A fused multiply-add would round ties in the general path in another way than the library does.
target_compile_options(qfuse_tensorflow PRIVATE -ffp-contract=off)
target_link_libraries(qfuse_tensorflow PRIVATE qfuse_tf_ops qfuse_warnings ${CMAKE_DL_LIBS})
# TensorFlow keeps pointers to its functions for good.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(qfuse_tensorflow PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_property(TARGET qfuse_tensorflow APPEND PROPERTY LINK_DEPENDS ${exports})
