target_sources(qfuse PRIVATE block_search.cc quantize_weights.cc)
