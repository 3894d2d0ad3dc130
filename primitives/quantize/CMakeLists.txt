target_sources(qfuse PRIVATE convert.cc convert_kernel.cc quantize.cc)
