target_sources(qfuse PRIVATE cast.cc)
