target_sources(qfuse PRIVATE
  add.cc add_kernel.cc broadcast.cc float_pairs.cc multiply.cc multiply_kernel.cc
  pairs.cc shuffle_plan.cc)
