target_sources(qfuse PRIVATE range.cc scan.cc)
