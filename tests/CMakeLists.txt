find_package(GTest CONFIG REQUIRED GLOBAL)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# Tests spend their time in the library, and optimizing GoogleTest's macros is slow.
add_compile_options(-O1)

add_library(qfuse_test_poison OBJECT support/poison.cc)
target_link_libraries(qfuse_test_poison PRIVATE qfuse_warnings)

# qfuse_add_test(NAME SOURCES ... [LIBRARIES ...] [EACH_ISA])
# One executable, run as one CTest test. With EACH_ISA it also runs under each cap on oneDNN's
# instruction set, which a process can set only once.
function(qfuse_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EACH_ISA" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  qfuse_compile_together(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE QFUSE_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${name} PRIVATE
    qfuse::qfuse qfuse_warnings qfuse_test_poison GTest::gtest_main ${arg_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  if(arg_EACH_ISA)
    foreach(isa IN LISTS QFUSE_TEST_ISAS)
      add_test(NAME ${name}.${isa} COMMAND ${name} --gtest_brief=1)
      set_tests_properties(${name}.${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
    endforeach()
  endif()
endfunction()

# The levels that this CPU has, but for its best, which the run without a cap covers.
set(QFUSE_TEST_ISAS "")
if(EXISTS /proc/cpuinfo AND NOT CMAKE_CROSSCOMPILING)
  file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
  foreach(level IN ITEMS sse4_1:SSE41 avx:AVX avx2:AVX2 avx_vnni:AVX2_VNNI avx512bw:AVX512_CORE
                         avx512_vnni:AVX512_CORE_VNNI amx_int8:AVX512_CORE_AMX)
    string(REPLACE ":" ";" level ${level})
    list(GET level 0 flag)
    list(GET level 1 isa)
    if("${cpu_flags} " MATCHES " ${flag} ")
      list(APPEND QFUSE_TEST_ISAS ${isa})
    endif()
  endforeach()
  list(POP_BACK QFUSE_TEST_ISAS)
endif()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
