# The plug-in finds TensorFlow's C API when it is loaded, so building it needs no TensorFlow.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

add_library(qfuse_tensorflow MODULE
  c_api.cc kernel.cc onednn_pass.cc registration.cc threads.cc weight_store.cc)
target_link_libraries(qfuse_tensorflow PRIVATE qfuse_tf_ops qfuse_warnings ${CMAKE_DL_LIBS})
# TensorFlow keeps pointers to its functions for good.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(qfuse_tensorflow PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_property(TARGET qfuse_tensorflow APPEND PROPERTY LINK_DEPENDS ${exports})
