# Each kernel's folder joins the build by being here.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
target_sources(qfuse PRIVATE ${sources})
