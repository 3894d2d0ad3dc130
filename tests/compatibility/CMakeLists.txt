# The released examples are built twice: with today's headers, and with their own, which gives the
# binaries that users have already.
add_library(qfuse_released_headers INTERFACE)
target_include_directories(qfuse_released_headers INTERFACE released/include)
target_link_libraries(qfuse_released_headers INTERFACE $<LINK_ONLY:qfuse>)

foreach(source IN ITEMS from_c.c host_resources.cc mobilenet_block.cc quick_start.cc)
  cmake_path(GET source STEM example)
  add_executable(released_source_${example} released/examples/${source})
  target_link_libraries(released_source_${example} PRIVATE qfuse::qfuse qfuse_warnings)
  set(programs released_source_${example})
  if(BUILD_SHARED_LIBS)
    add_executable(released_binary_${example} released/examples/${source})
    target_link_libraries(released_binary_${example} PRIVATE qfuse_released_headers)
    list(APPEND programs released_binary_${example})
  endif()
  foreach(program IN LISTS programs)
    add_test(NAME ${program} COMMAND ${program})
    if(example STREQUAL "quick_start")
      set_tests_properties(${program} PROPERTIES PASS_REGULAR_EXPRESSION "^6\\.977 0\\.000\n$")
    elseif(example STREQUAL "from_c")
      set_tests_properties(${program} PROPERTIES PASS_REGULAR_EXPRESSION "^3969\\.375 0\\.000\n$")
    endif()
  endforeach()
endforeach()

if(BUILD_SHARED_LIBS)
  add_executable(released_structs_test released_structs_test.cc)
  target_link_libraries(released_structs_test PRIVATE qfuse_released_headers qfuse_warnings GTest::gtest_main)
  add_test(NAME released_structs_test COMMAND released_structs_test --gtest_brief=1)
endif()

if(Python3_FOUND)
  add_test(NAME released_test COMMAND Python3::Interpreter -B -m unittest released_test
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST released_test PROPERTY ENVIRONMENT
    QFUSE_BIN=$<TARGET_FILE_DIR:qfuse_cli> PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/command
    CXX=${CMAKE_CXX_COMPILER})
endif()
