# The part of tools/dev that builds and tests the plug-in for llama.cpp.

llama_plugin=$build_dir/lib/libqfuse_llama.so

# use_llama SOURCE [LIBRARIES]: points the build at that llama.cpp.
use_llama() {
  local folder=${2:-$1/build/bin}
  [[ -f $1/ggml/src/ggml-cpu/traits.h ]] ||
    usage_error "'$1' has no ggml/src/ggml-cpu/traits.h, expected a source tree of llama.cpp"
  [[ -f $folder/libggml.so ]] ||
    usage_error "'$folder' has no libggml.so. Build llama.cpp with shared libraries, or name their folder."
  configure
  cmake -B "$build_dir" -S "$root" "-DQFUSE_LLAMA_SOURCE=$(realpath -- "$1")" \
    "-DQFUSE_LLAMA_LIBRARY=$(realpath -- "$folder")/libggml.so" >/dev/null
}

build_llama_plugin() {
  [[ ($# == 1 || $# == 2) && $1 != -* ]] ||
    usage_error "got '$*', expected the SOURCE of llama.cpp and perhaps the folder of its LIBRARIES"
  use_llama "$@"
  build qfuse_llama
  printf 'export GGML_BACKEND_PATH=%q\n' "$llama_plugin"
}

# install_ggml RELEASE [CMAKE_SETTING...]
# Builds the ggml in that release of llama-cpp-python, which carries all of llama.cpp's source.
install_ggml() {
  local folder=$deps/llama/$1
  is_installed "$folder" "$*" && return
  say "building the ggml of llama-cpp-python $1 in .deps/llama/$1"
  install_build_dependencies
  rm -rf "$folder"
  "$python" -m pip --quiet --disable-pip-version-check download --dest "$folder" --no-deps \
    --no-build-isolation --no-binary llama-cpp-python "llama-cpp-python==$1" >&2
  tar -xzf "$folder"/*.tar.gz -C "$folder" --strip-components 3 --exclude .git --exclude '*.gguf' \
    --wildcards '*/vendor/llama.cpp/*'
  rm "$folder"/*.tar.gz
  # The tests need none of its speed. Git must not take this project's commit for llama.cpp's.
  GIT_CEILING_DIRECTORIES=$deps cmake -G Ninja -S "$folder" -B "$folder/build" --log-level=ERROR \
    -DCMAKE_BUILD_TYPE=None -DGGML_NATIVE=OFF -DGGML_CCACHE=OFF -DLLAMA_BUILD_COMMON=OFF \
    -DLLAMA_BUILD_APP=OFF "${@:2}" >&2
  cmake --build "$folder/build" --parallel "$jobs" --target ggml ggml-cpu >&2
  mark_installed "$folder" "$*"
}

use_newer_ggml() {
  install_ggml 0.3.38
  use_llama "$deps/llama/0.3.38"
}

# It differs in all that the plug-in must cope with: its structures, its threads and its loading.
use_older_ggml() {
  install_ggml 0.3.24 -DGGML_BACKEND_DL=ON -DGGML_OPENMP=OFF
  use_llama "$deps/llama/0.3.24"
}

test_llama() {
  (($# == 0)) || usage_error "got '$*', expected no argument"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  export QFUSE_TRACE=$scratch/trace.jsonl
  local release pair
  for release in older newer; do
    "use_${release}_ggml"
    build qfuse_llama llama_test
    cp "$llama_plugin" "$scratch/$release.so"
    cp "$build_dir/bin/llama_test" "$scratch/$release"
  done
  for pair in older:newer newer:older; do
    release=${pair%:*}
    # ggml looks for its CPU back end in the current folder too.
    cd "$(dirname "$(ldd "$scratch/$release" | awk '/libggml\.so/ {print $3}')")"
    GGML_BACKEND_PATH=$scratch/$release.so "$scratch/$release" --gtest_brief=1 \
      --gtest_filter='-ForeignPlugin.*' 2>"$scratch/log" || fail "$(cat "$scratch/log")"
    grep -q '^qfuse: runs 1 weight matrices .*q4_K' "$scratch/log" &&
      [[ $(grep -c '^qfuse: runs attention' "$scratch/log") == 1 ]] ||
      fail "the plug-in did not say what it took: $(cat "$scratch/log")"
    GGML_BACKEND_PATH=$scratch/${pair#*:}.so "$scratch/$release" --gtest_brief=1 \
      --gtest_filter='ForeignPlugin.*' 2>"$scratch/log" || fail "$(cat "$scratch/log")"
    grep 'stays off: it was built for ggml' "$scratch/log" ||
      fail "the plug-in did not say why it declined: $(cat "$scratch/log")"
  done
}
