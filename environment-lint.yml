# What `tools/dev lint` installs into .deps/lint. Versions are fixed, since each release of a
# formatter or linter has new opinions.
name: qfuse-lint
channels:
  - conda-forge
dependencies:
  - clang-format=22.1
  - clang-tools=22.1
  - clang-22  # clang-tidy needs the compiler's own headers.
  - ruff=0.16
  - mypy=2.3
