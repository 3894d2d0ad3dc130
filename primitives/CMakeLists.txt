target_sources(qfuse PRIVATE key_families.cc)

# Each op family adds its sources to the library.
file(GLOB families CONFIGURE_DEPENDS */CMakeLists.txt adapters/*/CMakeLists.txt)
foreach(family IN LISTS families)
  cmake_path(GET family PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
