target_sources(qfuse PRIVATE
  attention.cc boundary.cc context.cc floats.cc ops.cc products.cc tf.cc threads.cc weight_file.cc)
