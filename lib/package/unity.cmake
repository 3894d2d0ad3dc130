# Most of a small file's compile time goes to the same few headers, so related files are compiled
# as one. Their private names must therefore differ.

option(QFUSE_UNITY_BUILD "Compile related source files together" ON)

function(qfuse_compile_together target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${QFUSE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
  # GCC takes each included source file for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# A vector kernel includes itself once for each instruction set, and so stays alone.
function(qfuse_group_library_sources)
  qfuse_compile_together(qfuse)
  set_target_properties(qfuse PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources qfuse SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/lib)
    file(STRINGS ${source} is_vectorized REGEX "hwy/foreach_target.h")
    if(is_vectorized)
      continue()
    endif()
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    set(group elementwise)
    if(path MATCHES "^(lib)/|/(product|matmul|convolution|tf|c_api)/")
      set(group ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
    endif()
    if(path MATCHES "/kernels/(onednn/)?")
      string(MAKE_C_IDENTIFIER "${CMAKE_MATCH_1}kernels" group)
    endif()
    set_source_files_properties(${source} TARGET_DIRECTORY qfuse PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
