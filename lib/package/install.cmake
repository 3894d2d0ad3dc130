# The install rules, the CMake and pkg-config packages, and the archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Bundled libraries get a folder of their own, so that they never hide the system's from other
# programs. `run_path` is where the installed library's dependencies are, with @LIB@ for its folder.
set(bundle FALSE)
set(run_path ${qfuse_dependency_dirs})
if(QFUSE_BUNDLE_DEPENDENCIES AND BUILD_SHARED_LIBS AND qfuse_dependency_dirs)
  set(bundle TRUE)
  set(run_path "@LIB@/qfuse")
endif()

string(REPLACE "@LIB@" "$ORIGIN" library_run_path "${run_path}")
set_property(TARGET qfuse APPEND PROPERTY INSTALL_RPATH ${library_run_path})
install(TARGETS qfuse EXPORT qfuse RUNTIME_DEPENDENCY_SET qfuse_needs
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/qfuse TYPE INCLUDE)

if(TARGET qfuse_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  string(REPLACE "@LIB@" "$ORIGIN/${bin_to_lib}" command_run_path "@LIB@;${run_path}")
  set_property(TARGET qfuse_cli APPEND PROPERTY INSTALL_RPATH ${command_run_path})
  install(TARGETS qfuse_cli RUNTIME_DEPENDENCY_SET qfuse_needs)
endif()

foreach(plugin IN ITEMS qfuse_tensorflow qfuse_onnxruntime)
  if(TARGET ${plugin})
    string(REPLACE "@LIB@" "$ORIGIN" plugin_run_path "@LIB@;${run_path}")
    set_property(TARGET ${plugin} APPEND PROPERTY INSTALL_RPATH ${plugin_run_path})
    install(TARGETS ${plugin} RUNTIME_DEPENDENCY_SET qfuse_needs
            LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endforeach()

if(QFUSE_NOTICES)
  install(DIRECTORY ${QFUSE_NOTICES}/ DESTINATION ${CMAKE_INSTALL_DATADIR}/licenses/qfuse)
endif()

if(bundle)
  set(system_runtime "")
  if(qfuse_system_runtime_suffices)
    set(system_runtime PRE_EXCLUDE_REGEXES "^lib(stdc[+][+]|gcc_s)[.]")
  endif()
  install(RUNTIME_DEPENDENCY_SET qfuse_needs
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/qfuse
          ${system_runtime}
          DIRECTORIES ${qfuse_dependency_dirs}
          POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/")
endif()

# The dependencies may come with a newer C++ runtime than the system's. A program loads only one,
# the first on its own run path, so both packages put those folders there.
list(TRANSFORM run_path PREPEND "-Wl,-rpath," OUTPUT_VARIABLE run_path_flags)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/qfuse)
string(REPLACE "@LIB@" "\${qfuse_LIBRARY_DIR}" cmake_link_options "${run_path_flags}")
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/qfuse-config.cmake.in qfuse-config.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(qfuse-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT qfuse NAMESPACE qfuse:: FILE qfuse-targets.cmake DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/qfuse-config.cmake
              ${PROJECT_BINARY_DIR}/qfuse-config-version.cmake DESTINATION ${package_dir})

set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_include ${pc_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REPLACE "@LIB@" "\${libdir}" pc_libs "${run_path_flags}")
if(BUILD_SHARED_LIBS)
  list(PREPEND pc_libs "-Wl,-rpath,\${libdir}")
else()
  list(TRANSFORM qfuse_dependency_dirs PREPEND -L OUTPUT_VARIABLE search_flags)
  list(APPEND pc_libs ${search_flags} ${qfuse_dependency_flags} ${OpenMP_CXX_FLAGS} -lstdc++ -lm -pthread)
endif()
list(APPEND pc_libs ${qfuse_link_options})
list(JOIN pc_libs " " pc_libs)
configure_file(${CMAKE_CURRENT_LIST_DIR}/qfuse.pc.in qfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/qfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  string(TOLOWER "qfuse-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}"
         CPACK_PACKAGE_FILE_NAME)
  set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "/\\.deps" "^${PROJECT_SOURCE_DIR}/build")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
