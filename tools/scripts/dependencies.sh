# The part of tools/dev that installs things. It sets `dependency_prefix` and `linters`.

deps=$root/.deps
linters=$deps/lint/bin

source "$root/tools/scripts/notices.sh"
source "$root/tools/scripts/system_runtime.sh"

apt_packages=(g++ git cmake ninja-build ccache pkg-config libtbb-dev libfmt-dev libhwy-dev
  libgtest-dev libgmock-dev libbenchmark-dev libcli11-dev nlohmann-json3-dev libsimdjson-dev
  libxxhash-dev python3-dev python3-venv)
oldest_onednn=3.2
# oneDNN 3.2 on TBB, and the runtime of the compiler that Intel built it with.
onednn_wheels=({onednn-devel-cpu-tbb,onednn-cpu-tbb,intel-cmplr-lib-rt}==2023.2.0)
onednn_release=v3.13.1
# The versions of environment-lint.yml.
linter_wheels=('clang-format==22.1.*' 'clang-tidy==22.1.*' 'ruff==0.16.*' 'mypy==2.3.*')

conda=$(type -P micromamba mamba conda | head -n 1) || true

# A folder's stamp holds what it was last installed from, and is written only after success.
is_installed() { [[ $(cat "$1/.installed" 2>/dev/null) == "$2" ]]; }
mark_installed() { echo "$2" >"$1/.installed"; }

# conda_install PREFIX FILE
conda_install() {
  local prefix=$1 file=$2 wanted command=(env create)
  wanted=$(cksum <"$root/$file")
  is_installed "$prefix" "$wanted" && return
  [[ $conda ]] || fail "$prefix is out of date. Put micromamba, mamba or conda on PATH, or delete it."
  say "installing $file into ${prefix#"$root"/} with ${conda##*/}"
  if [[ -d $prefix/conda-meta ]]; then command=(env update); else rm -rf "$prefix"; fi
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$conda" "${command[@]}" --quiet --prefix "$prefix" --file "$root/$file" >&2
  mark_installed "$prefix" "$wanted"
}

# Installs those of the packages that are missing, and says so first.
apt_install() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing with apt-get: ${missing[*]}"
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    have sudo || fail "that needs root. Have those packages installed, or put micromamba on PATH."
    as_root=(sudo "${as_root[@]}")
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

distribution_has_onednn() {
  have apt-get || return 1
  local version
  version=$(LC_ALL=C apt-cache policy libdnnl-dev | sed -n 's/ *Candidate: \([0-9]\)/\1/p')
  [[ $version ]] && dpkg --compare-versions "$version" ge "$oldest_onednn"
}

install_onednn_wheels() {
  [[ $(uname -sm) == "Linux x86_64" ]] || return 1
  say "installing Intel's wheels into .deps/onednn: ${onednn_wheels[*]} patchelf"
  python3 -m venv "$1" && "$1/bin/pip" install --quiet --no-deps "${onednn_wheels[@]}" patchelf ||
    return 1
  # The library does not say where its compiler's runtime is, and the wheel stores it three times.
  # That runtime does not say that it needs libm, which crashes a dlopen from a program without it.
  "$1/bin/patchelf" --add-needed libm.so.6 "$1/lib/libimf.so" &&
    "$1/bin/patchelf" --force-rpath --set-rpath '$ORIGIN' "$1/lib/libdnnl.so.3.2" &&
    ln -sf libdnnl.so.3.2 "$1/lib/libdnnl.so.3" && ln -sf libdnnl.so.3 "$1/lib/libdnnl.so"
}

build_onednn() {
  say "building oneDNN $onednn_release from source into .deps/onednn, which takes a while"
  rm -rf "$1"
  git clone --quiet --depth 1 --branch "$onednn_release" \
    https://github.com/uxlfoundation/oneDNN.git "$1/source"
  cmake -S "$1/source" -B "$1/source/build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    "-DCMAKE_INSTALL_PREFIX=$1" -DONEDNN_CPU_RUNTIME=THREADPOOL -DONEDNN_ENABLE_WORKLOAD=INFERENCE \
    -DONEDNN_BUILD_GRAPH=OFF -DONEDNN_BUILD_TESTS=OFF -DONEDNN_BUILD_EXAMPLES=OFF
  cmake --build "$1/source/build" --parallel "$jobs" --target install
  rm -rf "$1/source"
}

install_without_conda() {
  dependency_prefix=$deps/onednn
  if have apt-get; then
    apt_install "${apt_packages[@]}"
  else
    say "found neither conda nor apt-get, so relying on the system's libraries (docs/building.md)"
  fi
  local wanted="${onednn_wheels[*]} $onednn_release"
  is_installed "$dependency_prefix" "$wanted" && return
  if distribution_has_onednn; then
    apt_install libdnnl-dev
    return
  fi
  if ! install_onednn_wheels "$dependency_prefix" >&2; then build_onednn "$dependency_prefix" >&2; fi
  mark_installed "$dependency_prefix" "$wanted"
}

install_build_dependencies() {
  if [[ $conda || -d $deps/env/conda-meta ]]; then
    if ! have "${CXX:-c++}"; then
      have apt-get || fail "found no C++ compiler. Install GCC 12 or Clang 14, or a later one."
      apt_install g++
    fi
    dependency_prefix=$deps/env
    conda_install "$dependency_prefix" environment.yml
    use_system_runtime "$dependency_prefix"/lib/lib{dnnl,tbb}.so
    collect_conda_notices "$dependency_prefix"
    PATH=$dependency_prefix/bin:$PATH
  else
    install_without_conda
    collect_system_notices "$dependency_prefix"
  fi
}

# Apart from the other dependencies, since ONNX Runtime's own are not needed.
install_onnxruntime_headers() {
  local headers=$deps/onnxruntime/headers package='onnxruntime-cpp>=1.24=*cpu'
  is_installed "$headers" "$package" && return
  if [[ ! $conda ]]; then
    say "found no micromamba, mamba or conda, so the provider for ONNX Runtime is built only if" \
      "CMake finds its headers. Add the include folder of one of its releases to CMAKE_INCLUDE_PATH."
    return
  fi
  say "installing $package into .deps/onnxruntime/headers with ${conda##*/}"
  rm -rf "$headers"
  "$conda" create --yes --quiet --no-deps --prefix "$headers" --channel conda-forge "$package" >&2
  mark_installed "$headers" "$package"
}

install_linters() {
  if [[ -d $deps/lint/conda-meta || ($conda && ! -f $deps/lint/pyvenv.cfg) ]]; then
    conda_install "$deps/lint" environment-lint.yml
  elif ! is_installed "$deps/lint" "${linter_wheels[*]}"; then
    say "installing wheels into .deps/lint: ${linter_wheels[*]}"
    python3 -m venv "$deps/lint"
    "$linters/pip" install --quiet "${linter_wheels[@]}" >&2
    mark_installed "$deps/lint" "${linter_wheels[*]}"
  fi
}
