# The part of tools/dev that builds and tests the Python package.

wheel_dir=$build_dir/wheel

build_wheel() {
  (($# == 0)) || { say "got '$*', expected no argument" && exit 2; }
  install_build_dependencies
  rm -rf "$wheel_dir"
  # Without pip's isolation the build's paths stay the same, so the next one is incremental.
  # Python would call the compiler by another name than CMake does, and ccache would miss.
  CXX=${CXX:-c++} PATH=${python%/*}:$PATH CMAKE_BUILD_PARALLEL_LEVEL=$jobs \
    "$python" -m pip wheel "$root" \
    --disable-pip-version-check --no-deps --no-build-isolation --wheel-dir "$wheel_dir" \
    --config-settings "build-dir=$build_dir/python" \
    --config-settings cmake.define.QFUSE_WARNINGS_AS_ERRORS=ON >&2
  say "wrote $(echo "$wheel_dir"/*.whl)"
}

# test_in_environment NAME FOLDER PACKAGE...
# Runs that folder's tests outside the checkout, in a new environment with its requirements.txt.
test_in_environment() {
  local environment=$scratch/$1
  say "installing the wheel and its $1 into a new environment"
  "$deps/torch/bin/python" -m venv --system-site-packages "$environment"
  pip_install "$environment/bin/python" "$wheel_dir"/*.whl --requirement "$2/requirements.txt" "${@:3}"
  (cd "$scratch" && "$environment/bin/python" -B -m pytest -q -rs -p no:cacheprovider \
    --ignore "$2/frameworks" --ignore "$2/pytorch" "$2")
}

test_wheel() {
  build_wheel
  # The conda-forge Python would otherwise see the user's own packages.
  export PYTHONNOUSERSITE=1
  export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
  conda_forge torch "$("$python" -c 'import sys; print("python %d.%d.*" % sys.version_info[:2])')"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  test_in_environment hosts "$root/tests/python" "$@"
  # Their pins need not agree with TensorFlow's.
  test_in_environment frameworks "$root/tests/python/frameworks"
  # optimum holds transformers back.
  test_in_environment pytorch "$root/tests/python/pytorch"
}
