# Lets `pip install` of the sources work with nothing installed by hand. This runs before project(),
# which reads the compiler's launcher. The build's Python has the requirements of pyproject.toml.

execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_SOURCE_DIR}/tools/scripts/build_dependencies.py
  OUTPUT_VARIABLE settings COMMAND_ERROR_IS_FATAL ANY)
function(qfuse_read_setting name)
  string(REGEX MATCH "-D${name}=([^\n]*)" line "${settings}")
  set(${name} ${CMAKE_MATCH_1} ${ARGN} PARENT_SCOPE)
endfunction()
qfuse_read_setting(CMAKE_PREFIX_PATH ${CMAKE_PREFIX_PATH})
qfuse_read_setting(CMAKE_CXX_COMPILER_LAUNCHER)
qfuse_read_setting(QFUSE_NOTICES)
