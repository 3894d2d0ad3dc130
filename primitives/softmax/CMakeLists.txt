target_sources(qfuse PRIVATE softmax.cc)
