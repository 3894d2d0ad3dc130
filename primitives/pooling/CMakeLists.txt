target_sources(qfuse PRIVATE pool_kernel.cc pooling.cc routes.cc)
