target_sources(qfuse PRIVATE cell_filters.cc convolution.cc transposed.cc)
