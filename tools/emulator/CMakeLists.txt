if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(bochs_repairs MODULE EXCLUDE_FROM_ALL bochs_repairs.c)
  # Every emulated AMX product runs in here, on the machine that builds it.
  target_compile_options(bochs_repairs PRIVATE -O3 -march=native)
  target_compile_definitions(bochs_repairs PRIVATE _GNU_SOURCE)
  target_link_libraries(bochs_repairs PRIVATE qfuse_warnings ${CMAKE_DL_LIBS})
endif()
