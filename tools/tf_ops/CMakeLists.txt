add_library(qfuse_tf_ops STATIC bound_call.cc call.cc ops.cc signatures.cc)
target_include_directories(qfuse_tf_ops PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(qfuse_tf_ops PUBLIC qfuse::qfuse fmt::fmt PRIVATE qfuse_warnings)
set_target_properties(qfuse_tf_ops PROPERTIES POSITION_INDEPENDENT_CODE ON)
