# The examples of the first release must compile and run on today's headers.
foreach(source IN ITEMS from_c.c host_resources.cc mobilenet_block.cc quick_start.cc)
  cmake_path(GET source STEM example)
  add_executable(released_${example} released/examples/${source})
  target_link_libraries(released_${example} PRIVATE qfuse::qfuse qfuse_warnings)
  add_test(NAME released_${example} COMMAND released_${example})
endforeach()
set_tests_properties(released_quick_start PROPERTIES PASS_REGULAR_EXPRESSION "^6\\.977 0\\.000\n$")
set_tests_properties(released_from_c PROPERTIES PASS_REGULAR_EXPRESSION "^3969\\.375 0\\.000\n$")

foreach(suite IN ITEMS layouts released)
  add_test(NAME ${suite}_test COMMAND Python3::Interpreter -B -m unittest ${suite}_test
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST ${suite}_test PROPERTY ENVIRONMENT
    QFUSE_BIN=$<TARGET_FILE_DIR:qfuse_cli> PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/command
    CXX=${CMAKE_CXX_COMPILER} QFUSE_SOVERSION=$<TARGET_PROPERTY:qfuse,SOVERSION>)
endforeach()
