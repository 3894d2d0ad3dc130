target_sources(qfuse PRIVATE boundary.cc context.cc ops.cc products.cc tf.cc threads.cc weight_file.cc)
target_sources(qfuse PRIVATE floats.cc)
