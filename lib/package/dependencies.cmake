# Finds the library's dependencies, unless a host project has defined their targets already.
# Sets `qfuse_dependencies` to the targets, and `qfuse_find_dependencies` to code that finds the
# same ones for a user of the installed static library.

set(qfuse_dependencies Threads::Threads)
set(qfuse_find_dependencies "  find_dependency(Threads)\n")
find_package(Threads REQUIRED)

macro(qfuse_depend_on package version target)
  if(NOT TARGET ${target})
    find_package(${package} ${version} CONFIG REQUIRED)
  endif()
  list(APPEND qfuse_dependencies ${target})
  string(APPEND qfuse_find_dependencies
    "  find_dependency(${package} ${version} CONFIG HINTS \"${${package}_DIR}\")\n")
endmacro()

qfuse_depend_on(TBB 2021.8 TBB::tbb)
qfuse_depend_on(dnnl 3.2 DNNL::dnnl)
qfuse_depend_on(fmt 9 fmt::fmt)
qfuse_depend_on(hwy 1.0.3 hwy::hwy)

# oneDNN's package and its own build both set this variable.
message(STATUS "qfuse: oneDNN's threading runtime is ${DNNL_CPU_RUNTIME}")
if(DNNL_CPU_RUNTIME STREQUAL "OMP")
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  list(APPEND qfuse_dependencies OpenMP::OpenMP_CXX)
  string(APPEND qfuse_find_dependencies "  find_dependency(OpenMP COMPONENTS CXX)\n")
elseif(DNNL_CPU_RUNTIME AND NOT DNNL_CPU_RUNTIME MATCHES "^(THREADPOOL|TBB|SEQ)$")
  message(FATAL_ERROR "qfuse needs a oneDNN whose CPU runtime is THREADPOOL, TBB, OMP or SEQ, "
                      "but the one in ${dnnl_DIR} has ${DNNL_CPU_RUNTIME}")
endif()
