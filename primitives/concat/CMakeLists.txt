target_sources(qfuse PRIVATE columns.cc concat.cc join.cc rescale.cc weave.cc)
