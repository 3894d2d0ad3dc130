target_sources(qfuse PRIVATE planes.cc transpose.cc)
