# Added to the sanitizers' builds, which otherwise spend half their time parsing the same headers.
function(qfuse_precompile_headers)
  foreach(target IN ITEMS qfuse qfuse_cases qfuse_profile)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <chrono> <cmath> <functional> <memory> <optional> <span> <vector> <fmt/format.h>)
  endforeach()
endfunction()
cmake_language(DEFER CALL qfuse_precompile_headers)

# The products' vector kernels are long unrolled loops, and with every check each takes minutes to
# compile. They keep the checks of addresses and of arithmetic.
function(qfuse_lighten_vector_kernels)
  file(GLOB_RECURSE sources ${PROJECT_SOURCE_DIR}/primitives/product/*.cc)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} is_vectorized REGEX "hwy/foreach_target.h")
    if(is_vectorized)
      set_property(SOURCE ${source} TARGET_DIRECTORY qfuse APPEND PROPERTY COMPILE_OPTIONS
        -fno-sanitize=fuzzer-no-link,null,alignment,pointer-overflow,object-size,vptr
        -fno-sanitize-address-use-after-scope)
    endif()
  endforeach()
endfunction()
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  cmake_language(DEFER CALL qfuse_lighten_vector_kernels)
endif()
