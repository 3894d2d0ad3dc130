# ggml has no stable ABI, so the plug-in is compiled with the headers of the user's own llama.cpp.
set(QFUSE_LLAMA_SOURCE "" CACHE PATH "A source tree of llama.cpp, to build the plug-in for")
set(QFUSE_LLAMA_LIBRARY "" CACHE FILEPATH "The libggml.so that was built from it")
set(ggml ${QFUSE_LLAMA_SOURCE}/ggml)
if(NOT EXISTS "${QFUSE_LLAMA_LIBRARY}" OR NOT EXISTS "${ggml}/CMakeLists.txt")
  return()
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt)
file(STRINGS ${ggml}/CMakeLists.txt version REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
execute_process(COMMAND git --git-dir ${QFUSE_LLAMA_SOURCE}/.git rev-parse HEAD
  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
if(failed)
  set(commit unknown)
endif()

add_library(qfuse_llama_host OBJECT EXCLUDE_FROM_ALL host.cc)
target_include_directories(qfuse_llama_host PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(qfuse_llama_host SYSTEM PUBLIC
  ${ggml}/include ${ggml}/src ${ggml}/src/ggml-cpu)
target_link_libraries(qfuse_llama_host PUBLIC qfuse_warnings ${CMAKE_DL_LIBS})

add_executable(qfuse-llama-describe EXCLUDE_FROM_ALL describe_build.cc)
target_link_libraries(qfuse-llama-describe PRIVATE qfuse_llama_host)
cmake_path(GET QFUSE_LLAMA_LIBRARY PARENT_PATH libraries)
add_custom_command(OUTPUT own_ggml.h VERBATIM
  COMMAND ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=${libraries} $<TARGET_FILE:qfuse-llama-describe>
          ${QFUSE_LLAMA_LIBRARY} "${version}" ${commit} own_ggml.h
  DEPENDS qfuse-llama-describe ${QFUSE_LLAMA_LIBRARY})

add_library(qfuse_llama MODULE EXCLUDE_FROM_ALL
  attention.cc entry_point.cc lookups.cc pages.cc threads.cc weights.cc own_ggml.h)
qfuse_compile_together(qfuse_llama)
target_include_directories(qfuse_llama PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(qfuse_llama PRIVATE qfuse::qfuse qfuse_llama_host)
set_target_properties(qfuse_llama qfuse_llama_host PROPERTIES
  CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
# ggml keeps pointers into it for good.
target_link_options(qfuse_llama PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)
