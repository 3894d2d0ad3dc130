# Added to the sanitizers' builds, which otherwise spend half their time parsing the same headers.
function(qfuse_precompile_headers)
  foreach(target IN ITEMS qfuse qfuse_cases qfuse_profile)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <chrono> <cmath> <functional> <memory> <optional> <span> <vector> <fmt/format.h>)
  endforeach()
endfunction()
cmake_language(DEFER CALL qfuse_precompile_headers)
