target_sources(qfuse PRIVATE convert.cc convert_kernel.cc dynamic_rows.cc quantize.cc rows.cc)
