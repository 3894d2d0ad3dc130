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
qfuse_depend_on(dnnl 3.13 DNNL::dnnl)
qfuse_depend_on(fmt 9 fmt::fmt)
qfuse_depend_on(hwy 1.2 hwy::hwy)

# These two are compiled in, so a user of the installed library needs neither.
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 CONFIG REQUIRED GLOBAL)
endif()
find_path(QFUSE_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(qfuse_header_dependencies INTERFACE)
target_include_directories(qfuse_header_dependencies SYSTEM INTERFACE ${QFUSE_XXHASH_INCLUDE_DIR})
target_link_libraries(qfuse_header_dependencies INTERFACE nlohmann_json::nlohmann_json)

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

# Where the dependencies are, if not in the system's folders, and the flags that link them.
set(qfuse_dependency_dirs "")
set(qfuse_dependency_flags "")
set(qfuse_imported_files "")
foreach(dependency IN ITEMS DNNL::dnnl TBB::tbb fmt::fmt hwy::hwy)
  get_target_property(imported ${dependency} IMPORTED)
  if(imported)
    get_target_property(file ${dependency} LOCATION)
    list(APPEND qfuse_imported_files ${file})
    cmake_path(GET file PARENT_PATH folder)
    cmake_path(GET file STEM name)
    string(REGEX REPLACE "^lib" "-l" flag ${name})
    list(APPEND qfuse_dependency_flags ${flag})
    if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
      list(APPEND qfuse_dependency_dirs ${folder})
    endif()
  endif()
endforeach()
list(REMOVE_DUPLICATES qfuse_dependency_dirs)

# Such libraries, like conda's, may use symbols of a newer C++ runtime that lies beside them. The
# loader finds it on the run path, but the linker sees only the compiler's.
set(qfuse_link_options "")
set(qfuse_system_runtime_suffices TRUE)
if(qfuse_dependency_dirs AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  try_compile(qfuse_system_runtime_suffices SOURCE_FROM_CONTENT main.cc "int main() {}" NO_CACHE
    LINK_OPTIONS -Wl,--no-as-needed LINK_LIBRARIES ${qfuse_imported_files})
  if(NOT qfuse_system_runtime_suffices)
    set(qfuse_link_options -Wl,--allow-shlib-undefined)
  endif()
endif()
