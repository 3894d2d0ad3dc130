target_sources(qfuse PRIVATE clamp.cc clip.cc)
