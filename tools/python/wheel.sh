# The part of tools/dev that builds and tests the Python package.

wheel_dir=$build_dir/wheel
pip_quietly=(-m pip --quiet --disable-pip-version-check)

build_wheel() {
  (($# == 0)) || { say "got '$*', expected no argument" && exit 2; }
  install_build_dependencies
  local builder=$deps/wheel wanted
  wanted=$(sed -n 's/^requires = \[\(.*\)\]/\1/p' "$root/pyproject.toml" | tr -d '",')
  if ! is_installed "$builder" "$wanted"; then
    say "installing into .deps/wheel: $wanted"
    python3 -m venv "$builder"
    "$builder/bin/python" "${pip_quietly[@]}" install $wanted >&2
    mark_installed "$builder" "$wanted"
  fi
  rm -rf "$wheel_dir"
  # Without pip's isolation the build's paths stay the same, so the next one is incremental.
  # Python would call the compiler by another name than CMake does, and ccache would miss.
  CXX=${CXX:-c++} PATH=$builder/bin:$PATH CMAKE_BUILD_PARALLEL_LEVEL=$jobs \
    "$builder/bin/python" -m pip wheel "$root" \
    --disable-pip-version-check --no-deps --no-build-isolation --wheel-dir "$wheel_dir" \
    --config-settings "build-dir=$build_dir/python" \
    --config-settings cmake.define.QFUSE_WARNINGS_AS_ERRORS=ON >&2
  say "wrote $(echo "$wheel_dir"/*.whl)"
}

# Installs the wheel into a clean environment outside the checkout, and tests it there.
test_wheel() {
  build_wheel
  local packages=("$@")
  (($#)) || packages=(--requirement "$root/tests/python/requirements.txt")
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  python3 -m venv "$scratch/python"
  say "installing the wheel and its hosts into a new environment"
  "$scratch/python/bin/python" "${pip_quietly[@]}" install --no-compile "$wheel_dir"/*.whl pytest \
    "${packages[@]}" >&2
  cd "$scratch"
  "$scratch/python/bin/python" -B -m pytest -q -rs -p no:cacheprovider "$root/tests/python"
}
