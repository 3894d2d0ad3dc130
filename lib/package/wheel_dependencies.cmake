# Lets `pip install` of the sources work with nothing installed by hand. This runs before project(),
# which reads the compiler's launcher.

execute_process(
  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH ${CMAKE_SOURCE_DIR}/tools/dev dependencies
  OUTPUT_VARIABLE settings COMMAND_ERROR_IS_FATAL ANY)
foreach(name IN ITEMS CMAKE_PREFIX_PATH CMAKE_CXX_COMPILER_LAUNCHER QFUSE_NOTICES)
  if(settings MATCHES "-D${name}=([^\n]*)")
    list(PREPEND ${name} ${CMAKE_MATCH_1})
  endif()
endforeach()
list(REMOVE_DUPLICATES CMAKE_PREFIX_PATH)
