target_sources(qfuse PRIVATE
  attention.cc boundary.cc context.cc floats.cc ops.cc products.cc quantize_weights.cc tf.cc
  threads.cc weight_file.cc)
