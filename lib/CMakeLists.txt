file(GLOB sources CONFIGURE_DEPENDS */*.cc)
add_library(qfuse ${sources})
add_library(qfuse::qfuse ALIAS qfuse)

target_compile_features(qfuse PUBLIC cxx_std_20)
target_include_directories(qfuse
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(qfuse PRIVATE QFUSE_VERSION="${PROJECT_VERSION}")
# The formulas fix each rounding step, so the compiler may not fuse or reorder float operations.
target_compile_options(qfuse PRIVATE -fno-fast-math -ffp-contract=off)
target_link_libraries(qfuse PRIVATE ${qfuse_dependencies} $<BUILD_INTERFACE:qfuse_warnings>)
target_link_libraries(qfuse PRIVATE $<BUILD_INTERFACE:qfuse_header_dependencies>)
target_link_options(qfuse INTERFACE ${qfuse_link_options})
set_target_properties(qfuse PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION}
  # A C++ struct does not carry its size, so a release in which one grows must raise this.
  SOVERSION 1)

if(BUILD_SHARED_LIBS AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/package/exports.map)
  # TBB's workers outlive every call, so dlclose must not unmap the code that they run.
  target_link_options(qfuse PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  set_property(TARGET qfuse APPEND PROPERTY LINK_DEPENDS ${exports})
endif()
