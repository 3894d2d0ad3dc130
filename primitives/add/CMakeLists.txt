target_sources(qfuse PRIVATE add.cc add_kernel.cc broadcast.cc shuffle_plan.cc)
