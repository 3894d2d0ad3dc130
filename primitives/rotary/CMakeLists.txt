target_sources(qfuse PRIVATE rotary.cc)
