target_sources(qfuse PRIVATE blend.cc resize.cc)
