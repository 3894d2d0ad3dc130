target_sources(qfuse PRIVATE matmul.cc matmul_shapes.cc one_call_matmul.cc)
