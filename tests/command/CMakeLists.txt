# These run the programs as a user does, and read their output with another JSON parser.
foreach(suite IN ITEMS case_format command profile_command tune)
  add_test(NAME ${suite}_test
           COMMAND Python3::Interpreter -B -m unittest ${suite}_test
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${suite}_test PROPERTIES
    ENVIRONMENT "QFUSE_BIN=$<TARGET_FILE_DIR:qfuse_cli>;QFUSE_VERSION=${PROJECT_VERSION}")
endforeach()
