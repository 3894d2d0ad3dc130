file(GLOB adapters CONFIGURE_DEPENDS *.cc)
target_sources(qfuse PRIVATE ${adapters})
