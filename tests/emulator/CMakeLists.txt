if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  qfuse_add_test(instructions_test SOURCES instructions_test.cc LIBRARIES qfuse_test_support)
endif()
