target_sources(qfuse PRIVATE call.cc float_conversion.cc float_rows.cc)
