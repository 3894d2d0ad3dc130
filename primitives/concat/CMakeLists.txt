target_sources(qfuse PRIVATE concat.cc join.cc)
