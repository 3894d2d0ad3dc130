target_sources(qfuse PRIVATE matmul.cc matmul_shapes.cc matmul_weights.cc matrix_by_matrix.cc
  one_call_matmul.cc)
