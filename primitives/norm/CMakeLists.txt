target_sources(qfuse PRIVATE norm.cc norm_kernel.cc)
