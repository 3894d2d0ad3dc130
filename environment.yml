# What `tools/dev` installs into .deps/env. The compiler comes from the system.
name: qfuse
channels:
  - conda-forge
dependencies:
  - onednn=3.13.*=threadpool*
  - tbb-devel>=2021.8
  - libhwy>=1.2
  - fmt>=9
  - gtest
  - benchmark
  - cli11
  - nlohmann_json
  - simdjson>=3
  - xxhash>=0.8
  - cmake>=3.25
  - ninja
  - ccache
  - pkg-config
