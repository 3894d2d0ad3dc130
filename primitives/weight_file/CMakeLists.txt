target_sources(qfuse PRIVATE weight_file.cc)
