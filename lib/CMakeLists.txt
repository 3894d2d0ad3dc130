find_package(dnnl 3.2 CONFIG REQUIRED GLOBAL)
find_package(TBB 2021.8 CONFIG REQUIRED GLOBAL)
find_package(fmt 9 CONFIG REQUIRED GLOBAL)
find_package(hwy 1.0.3 CONFIG REQUIRED GLOBAL)
find_package(Threads REQUIRED GLOBAL)

add_library(qfuse
  cache.cc
  context.cc
  cpu.cc
  dnnl_bridge.cc
  dnnl_runtime.cc
  errors.cc
  executor.cc
  scratch.cc
  tensor.cc
  tensor_checks.cc
  tracer.cc
  window_geometry.cc)
add_library(qfuse::qfuse ALIAS qfuse)

target_compile_features(qfuse PUBLIC cxx_std_20)
target_include_directories(qfuse
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(qfuse PRIVATE QFUSE_VERSION="${PROJECT_VERSION}")
# The formulas fix each rounding step, so the compiler may not fuse or reorder float operations.
target_compile_options(qfuse PRIVATE -fno-fast-math -ffp-contract=off)
target_link_libraries(qfuse PRIVATE
  DNNL::dnnl TBB::tbb fmt::fmt hwy::hwy Threads::Threads $<BUILD_INTERFACE:qfuse_warnings>)
set_target_properties(qfuse PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR})
