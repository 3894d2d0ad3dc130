target_sources(qfuse PRIVATE activate.cc)
