target_sources(qfuse PRIVATE call.cc)
