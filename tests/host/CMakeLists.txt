# These tests read /proc, and rely on glibc's loader.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

add_library(qfuse_host_support STATIC process.cc workloads.cc)
target_link_libraries(qfuse_host_support PUBLIC qfuse_product_tester PRIVATE qfuse_warnings)

qfuse_add_test(concurrency_test SOURCES concurrency_test.cc LIBRARIES qfuse_host_support)
qfuse_add_test(allocation_test SOURCES allocation_test.cc LIBRARIES qfuse_host_support)
qfuse_add_test(team_test SOURCES crowding_test.cc team_test.cc LIBRARIES qfuse_host_support)
qfuse_add_test(fork_test SOURCES fork_test.cc LIBRARIES qfuse_host_support)
qfuse_add_test(geometry_test SOURCES geometry_test.cc LIBRARIES qfuse_host_support EACH_ISA)
qfuse_add_test(host_test SOURCES lifetime_test.cc threading_test.cc trace_test.cc
               LIBRARIES qfuse_host_support qfuse_profile TBB::tbb)

add_library(qfuse_test_plugin MODULE plugin.cc)
target_link_libraries(qfuse_test_plugin PRIVATE qfuse::qfuse qfuse_warnings)
if(NOT BUILD_SHARED_LIBS)
  target_link_options(qfuse_test_plugin PRIVATE LINKER:-z,nodelete)
endif()
add_executable(plugin_loader loader.c)
target_link_libraries(plugin_loader PRIVATE Threads::Threads ${CMAKE_DL_LIBS} qfuse_warnings)
add_dependencies(plugin_loader qfuse_test_plugin)
add_test(NAME plugin_loader COMMAND plugin_loader $<TARGET_FILE:qfuse_test_plugin>)
