add_test(NAME docs_test COMMAND Python3::Interpreter -B -m unittest docs_test
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

if(NOT QFUSE_INSTALL)
  return()
endif()
# A program without the sanitizer's runtime cannot load a library that was built with it.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

cmake_path(GET CMAKE_COMMAND PARENT_PATH cmake_folder)
list(JOIN CMAKE_PREFIX_PATH ":" prefixes)
set(scenarios Install Archive Subproject)
if(BUILD_SHARED_LIBS)
  list(APPEND scenarios Exports)
endif()
# It compiles the library again, so only `ctest -C heavy` runs it.
set(Subproject_options CONFIGURATIONS heavy)
foreach(scenario IN LISTS scenarios)
  add_test(NAME package_test.${scenario} ${${scenario}_options}
           COMMAND Python3::Interpreter -B -m unittest package_test.${scenario}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST package_test.${scenario} PROPERTY ENVIRONMENT
    QFUSE_BUILD=${PROJECT_BINARY_DIR} QFUSE_LIBRARY=$<TARGET_FILE:qfuse> QFUSE_CMAKE=${cmake_folder}
    QFUSE_PREFIXES=${prefixes} QFUSE_VERSION=${PROJECT_VERSION} QFUSE_NOTICES=${QFUSE_NOTICES}
    QFUSE_SOVERSION=$<TARGET_PROPERTY:qfuse,SOVERSION>)
endforeach()
# Both write the build's install manifest.
set_tests_properties(package_test.Install package_test.Archive PROPERTIES RESOURCE_LOCK install)

# The tests build these elsewhere. This target tells the linter how.
add_library(package_consumers OBJECT EXCLUDE_FROM_ALL consumer/five_ops.c consumer/five_ops.cc)
target_link_libraries(package_consumers PRIVATE qfuse::qfuse qfuse_warnings)
