target_sources(qfuse PRIVATE
  attention.cc heads.cc in_double.cc sight.cc stages.cc store.cc streams.cc tiles.cc)
