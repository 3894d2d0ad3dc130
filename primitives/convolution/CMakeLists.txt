target_sources(qfuse PRIVATE convolution.cc)
