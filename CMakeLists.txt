cmake_minimum_required(VERSION 3.25)
option(QFUSE_INSTALL_DEPENDENCIES "Have tools/dev install the dependencies into .deps" OFF)
if(QFUSE_INSTALL_DEPENDENCIES)
  include(lib/package/wheel_dependencies.cmake)
endif()
project(qfuse VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Exact, fused int8 operators for CPU inference engines")

option(QFUSE_BUILD_TOOLS "Build the qfuse command and the demo" ${PROJECT_IS_TOP_LEVEL})
option(QFUSE_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(QFUSE_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(QFUSE_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})
option(QFUSE_BUNDLE_DEPENDENCIES "Also install the shared libraries that the system lacks" ON)
set(QFUSE_NOTICES "${QFUSE_NOTICES}" CACHE PATH "The dependencies' licence notices, to install")
option(QFUSE_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)

# In a subproject, these are for the host to choose.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  option(BUILD_SHARED_LIBS "Build qfuse as a shared library" ON)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

add_library(qfuse_warnings INTERFACE)
target_compile_options(qfuse_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
  $<$<BOOL:${QFUSE_WARNINGS_AS_ERRORS}>:-Werror>)

include(lib/package/dependencies.cmake)
add_subdirectory(lib)
add_subdirectory(primitives)

# Some of the tools and tests link the dependencies without linking qfuse.
add_link_options(${qfuse_link_options})
if(QFUSE_BUILD_TESTS)
  enable_testing()
endif()
if(QFUSE_BUILD_TOOLS OR QFUSE_BUILD_TESTS OR QFUSE_BUILD_BENCHMARKS)
  add_subdirectory(tools)
endif()
if(QFUSE_INSTALL)
  include(lib/package/install.cmake)
endif()
if(QFUSE_BUILD_TESTS)
  add_subdirectory(tests)
  add_subdirectory(docs/examples)
endif()
