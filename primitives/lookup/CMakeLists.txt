target_sources(qfuse PRIVATE lookup.cc table_kernel.cc)
